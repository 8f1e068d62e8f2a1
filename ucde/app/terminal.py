"""What a run prints. Results go to standard output, faults to standard error, and a user's text is never markup."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ucde.app import interrupts
from ucde.app.folders import Folder, Record, shown
from ucde.errors import printable
from ucde.report import PARAMETERS, QUANTITIES, QUANTITY_COLUMNS, Observer, Step, digits_for

REGIONS = ("train", "extrapolation")
MAX_OTHER_METRICS = 16
LOG_WIDTH = 200  # tables are not folded in a file or a pipe


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:  # type: ignore[override]
        return super().render_str(printable(text), **options)


def console(stderr: bool = False) -> Console:
    screen = _PlainConsole(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = LOG_WIDTH
    return screen


def say(text: str, style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


def warn(text: str) -> None:
    console(stderr=True).print(f"warning: {text}", style="yellow", soft_wrap=True)


def complain(text: str) -> None:
    console(stderr=True).print(text, style="red", soft_wrap=True)


def number(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    return str(int(value)) if value == int(value) and abs(value) < 1e6 else f"{value:.{digits}g}"


def table(*headers: str, labels: int = 1) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        result.add_column(header, justify="left" if index < labels else "right", overflow="fold")
    return result


def show_problem(name: str, understood: Sequence[str]) -> None:
    say(name, "bold")
    for line in understood:
        say(f"  {line}")


@contextmanager
def progress(label: str) -> Iterator[Observer]:
    """A live line on a terminal, and nothing in a log."""
    import multiprocessing

    label = printable(label)
    screen = console(stderr=True)
    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    shared_screen = multiprocessing.parent_process() is not None
    display = Progress(*columns, console=screen, transient=True, disable=shared_screen or not screen.is_terminal)
    line = display.add_task(f"{label} starting".strip(), total=None)

    def observe(step: Step) -> None:
        interrupts.check()
        if not display.disable:
            values = "  ".join(f"{name} {number(value)}" for name, value in step.values.items())
            display.update(line, description=f"{label} {step.stage}  step {step.index}  {values}".strip())

    with display:
        yield observe


def _intervals(noun: str, prefix: str, metrics: Mapping[str, float]) -> Table:
    result = table(noun, "mean", "std", "95% from", "to")
    for name in dict.fromkeys(key.removeprefix(prefix).rpartition("/")[0] for key in metrics if key.startswith(prefix)):
        mean, std, *ends = (metrics.get(f"{prefix}{name}/{column}", math.nan) for column in QUANTITY_COLUMNS)
        digits = digits_for(mean, std)
        result.add_row(name, number(mean, digits), number(std, 2), *(number(end, digits) for end in ends))
    return result


def show_result(record: Record, folder: Folder) -> None:
    metrics = folder.metrics()
    regions = [region for region in REGIONS if any(key.startswith(f"{region}/") for key in metrics)]
    scored = [key for key in metrics if key.split("/")[0] in regions]
    results = table("", *(regions or ["value"]))
    for name in dict.fromkeys(key.partition("/")[2] for key in scored):
        results.add_row(name, *(number(metrics.get(f"{region}/{name}", math.nan)) for region in regions))
    results.add_section()
    reported = [key for key in metrics if key.startswith((PARAMETERS, QUANTITIES))]
    others = sorted(
        (key for key in metrics if key not in (*scored, *reported)), key=lambda key: key.startswith("time/")
    )
    for key in others[:MAX_OTHER_METRICS]:
        value = number(metrics[key], 12 if key.endswith(("/mean", "/exact")) else 3)
        results.add_row(key, f"{value} s" if key.startswith("time/") else value)
    say("")
    console().print(results)
    say("")
    for noun, prefix in (("parameter", PARAMETERS), ("quantity", QUANTITIES)):
        if (intervals := _intervals(noun, prefix, metrics)).rows:
            console().print(intervals)
            say("")
    for warning in record.warnings:
        warn(warning)
    say(f"Saved in {shown(folder.path)}" + (f"  (MLflow run {record.mlflow_run_id})" if record.logged else ""))
