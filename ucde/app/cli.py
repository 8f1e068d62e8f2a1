"""The `ucde` command. Each subcommand imports what it needs only when it is chosen."""

import argparse
import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from ucde.app import interrupts
from ucde.app.jobs import JOBS
from ucde.errors import UcdeError, printable


def main() -> int:
    # Importing the numerical libraries makes millions of lasting objects, which the collector need not keep visiting.
    gc.set_threshold(200_000)
    interrupts.watch()
    try:
        dispatch(sys.argv[1:])
        interrupts.check()
    except BaseException as error:
        if interrupts.caused(error):
            return _fail(f"interrupted{''.join(getattr(error, '__notes__', ()))}", interrupts.exit_status())
        if isinstance(error, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE
        if isinstance(error, UcdeError | OSError):
            return _fail(f"error: {error}", 1)
        raise
    finally:
        gc.freeze()  # spares the interpreter a last collection as it exits
    return 0


def _fail(message: str, status: int) -> int:
    print(printable(message), file=sys.stderr)
    return status


def dispatch(words: list[str]) -> None:
    if words[:1] in (["-sc"], ["--shell-completion"]):
        import_module("ucde.app.launch").complete(words)
    elif words and words[0] in JOBS:
        import_module("ucde.app.launch").launch(words[0], words[1:])
    else:
        arguments = vars(_parser().parse_args(words or ["--help"]))
        command = arguments.pop("command")
        getattr(import_module(f"ucde.app.{command}"), command)(**arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ucde",
        description="Differential equations and integrals, solved with error bars that hold.",
        epilog="Try `ucde train method=flipout ode=exp_decay`. `ucde COMMAND --help` lists a command's options.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    for name, summary in JOBS.items():
        command(name, summary)

    predict = command("predict", "a saved run at your points, as CSV on standard output")
    predict.add_argument("run", metavar="RUN", help="a run's folder or its MLflow id")
    predict.add_argument(
        "points",
        metavar="POINTS.csv",
        type=Path,
        nargs="?",
        help="one column per variable (default: report single numbers)",
    )
    predict.add_argument(
        "--quantity",
        metavar="EXPRESSION",
        dest="quantities",
        action="append",
        help="report this instead; may be repeated",
    )
    predict.add_argument(
        "--measurements", action="store_true", help="report what `data` measures, with the 95%% of a new measurement"
    )

    report = command("report", "runs compared, as a table, CSV, Markdown and figures")
    report.add_argument("runs", metavar="RUN", nargs="*", help="folders or MLflow ids (default: the latest sweep)")
    report.add_argument("--where", metavar="KEY=A,B", action="append", default=[], help="only runs with these values")
    report.add_argument("--sort", metavar="METRIC", help="rank by this metric, lowest first")
    report.add_argument("--output", metavar="DIR", type=Path, help="where the files go")
    report.add_argument("--figures", metavar="FORMAT", nargs="*", choices=("png", "pdf", "svg"), default=["png"])

    resume = command("resume", "finish a sweep, running only what is missing")
    resume.add_argument("sweep", metavar="SWEEP", nargs="?", type=Path, help="its folder (default: the latest sweep)")

    sync = command("sync", "compare the runs with MLflow, and log what it lacks")
    sync.add_argument("folder", metavar="DIR", nargs="?", type=Path, help="where the runs are (default: outputs)")

    ui = command("ui", "the MLflow UI on this project's runs")
    ui.add_argument("outputs", metavar="OUTPUTS", nargs="?", type=Path, help="the store's folder (default: outputs)")
    ui.add_argument("--port", type=int, default=0, help="default: 5000, or a free one if that is taken")
    return parser
