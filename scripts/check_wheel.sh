#!/usr/bin/env bash
# Build the wheel, and run the main job from it in an empty folder. The argument is a Python that has the dependencies.
set -euo pipefail
python=$("$1" -c 'import sys; print(sys.executable)')
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m build --outdir "$scratch/dist" "$checkout" > "$scratch/build.log" 2>&1 || { cat "$scratch/build.log"; exit 1; }
"$python" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps "$scratch"/dist/*.whl

# A path file lends the dependencies. It does not run their own path files, so the editable checkout stays unseen.
site='import sysconfig; print(sysconfig.get_path("purelib"))'
installed=$("$scratch/venv/bin/python" -c "$site")
"$python" -c "$site" > "$installed/dependencies.pth"

diff --recursive --brief --exclude __pycache__ --exclude conf "$checkout/ucde" "$installed/ucde"
diff --recursive --brief --exclude __pycache__ "$checkout/conf" "$installed/ucde/conf"

mkdir "$scratch/project"
cd "$scratch/project"
"$scratch/venv/bin/ucde" train method=flipout ode=exp_decay hydra.run.dir=run
test -s run/figures/solution.png
printf 't\n0.5\n' > points.csv
"$scratch/venv/bin/ucde" predict run points.csv
