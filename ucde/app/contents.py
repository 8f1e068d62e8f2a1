"""Which files of a run's folder are ucde's, and whether they are whole.

A job writes into a hidden folder, from which its files are listed in the record and moved up. The run's folder may
hold the user's files too, and those are never logged, overwritten or removed.
"""

import json
import shutil
import zipfile
from itertools import count
from pathlib import Path

from ucde.app.folders import METRICS, Folder, Record

STAGING = ".unfinished"
ESSENTIAL = (METRICS, "posterior.npz")  # the others may be deleted to save room
KEPT_FOR_RESUMING = ("evaluations.csv",)


def staging(folder: Folder) -> Path:
    (folder.path / STAGING).mkdir(exist_ok=True)
    return folder.path / STAGING


def collect(folder: Folder, record: Record) -> None:
    """Move up what the job has written so far, and write the record."""
    source = folder.path / STAGING
    whole = [path for path in sorted(source.rglob("*")) if path.is_file() and path.suffix != ".partial"]
    staged = {path.relative_to(source).as_posix(): path for path in whole}
    for name, path in staged.items():
        _vacate(folder.path / name, record.files.get(name))
        record.files[name] = path.stat().st_size
    for name, path in staged.items():
        (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.replace(folder.path / name)
    shutil.rmtree(source, ignore_errors=True)
    folder.write(record)


def clear(folder: Folder, earlier: Record) -> dict[str, int]:
    """Remove an earlier attempt's files. Returns those that stay."""
    kept = {name: size for name, size in earlier.files.items() if name in KEPT_FOR_RESUMING}
    for name in earlier.files.keys() - kept.keys():
        _vacate(folder.path / name, earlier.files[name])
    return kept


def _vacate(path: Path, written_size: int | None) -> None:
    """A file that is not as ucde wrote it is kept under another name."""
    if not path.exists():
        return
    if path.stat().st_size == written_size:
        path.unlink()
        return
    names = (path.with_name(f"{path.name}.old{number or ''}") for number in count())
    path.rename(next(name for name in names if not name.exists()))


def damaged(folder: Folder, record: Record) -> list[str]:
    return [name for name, size in record.files.items() if _is_damaged(folder.path / name, size)]


def _is_damaged(path: Path, written_size: int) -> bool:
    if not path.exists():
        return path.name in ESSENTIAL
    try:
        if path.suffix == ".json":
            return not isinstance(json.loads(path.read_bytes()), dict)
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is not None
    except (ValueError, EOFError, OSError, zipfile.BadZipFile):
        return True
    return path.stat().st_size < written_size
