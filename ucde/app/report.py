"""`ucde report`, and the end of every sweep: runs compared in the terminal and in files."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from ucde.app import terminal, tracking
from ucde.app.folders import OUTPUTS, REPORT, SWEEP, Folder, latest_sweep, shown, write_table, write_text
from ucde.app.outcome import Outcome, save_figures
from ucde.app.selection import matching, runs_under
from ucde.errors import InputError, printable
from ucde.evaluation.comparison import UNSET, Comparison, Run

MAX_ROWS_SHOWN = 60
MAX_FAULTS_SHOWN = 5


def report(runs: list[str], where: list[str], sort: str | None, output: Path | None, figures: list[str]) -> None:
    with TemporaryDirectory() as scratch:
        roots = [Path(run) if Path(run).is_dir() else tracking.fetch(run, Path(scratch)) for run in runs]
        roots = roots or [latest_sweep()]
        found = {run.folder.resolve(): run for root in roots for run in runs_under(root)}
        if not (selected := matching(list(found.values()), where)):
            raise InputError(f"no run {'matches' if found else 'is in'} {' '.join(where or map(str, roots))}")
        sweep = Folder(roots[0], SWEEP).read() if len(roots) == 1 and not where and not sort else None
        plan = sweep.sweep if sweep else {}
        output = output or (roots[0] if sweep else OUTPUTS) / REPORT
        present(selected, output, sort or plan.get("objective"), figures, plan.get("maximise", False))
        if (missing := plan.get("size", 0) - len(selected)) > 0:
            terminal.warn(f"{missing} of the sweep's jobs have not started; `ucde resume` runs them")


def present(runs: list[Run], output: Path, objective: str | None, formats: Sequence[str], maximise: bool) -> list[Path]:
    """Returns the files that it wrote."""
    unfinished = [run for run in runs if run.status != "finished"]
    written = []
    if len(unfinished) < len(runs):
        comparison = Comparison(runs, objective, maximise)
        written = _write(comparison, output, formats)
        _show(comparison)
        terminal.say(f"Tables and figures are in {shown(output)}")
    for run in unfinished[:MAX_FAULTS_SHOWN]:
        status = "not finished" if run.status == "running" else run.status
        terminal.complain(f"{run.name}: {status}" + (f": {run.error}" if run.error else ""))
    if len(unfinished) > MAX_FAULTS_SHOWN:
        terminal.complain(f"... and {len(unfinished) - MAX_FAULTS_SHOWN} more that did not finish")
    return written


def _cells(comparison: Comparison) -> pd.DataFrame:
    summary = comparison.summary
    cells = summary[["problem", *comparison.varied, "runs"]].astype(str)
    for metric in comparison.headline:
        cells[metric] = [_with_spread(*pair) for pair in zip(summary[metric], summary[f"{metric} std"])]
    return cells


def _with_spread(mean: float, spread: float) -> str:
    return terminal.number(mean) + (f" ±{terminal.number(spread, 1)}" if spread > 0 else "")


def _show(comparison: Comparison) -> None:
    cells = _cells(comparison)
    rows_each = max(MAX_ROWS_SHOWN // cells["problem"].nunique(), 1)
    for problem, rows in cells.groupby("problem", sort=False):
        rows = rows.loc[:, (rows != UNSET).any()].drop(columns="problem")
        headings = [
            name.split(".parameters.")[-1].replace("/", "\n").replace("extrapolation", "extrap.") for name in rows
        ]
        table = terminal.table(*headings, labels=list(rows).index("runs"))
        for row in rows.head(rows_each).to_numpy():
            table.add_row(*row)
        terminal.say(f"\n{problem}" + (f" (best {rows_each} of {len(rows)})" if len(rows) > rows_each else ""), "bold")
        terminal.console().print(table)
    terminal.say(f"\nMean ± deviation over seeds, best {comparison.objective} first.", "dim")


def _write(comparison: Comparison, output: Path, formats: Sequence[str]) -> list[Path]:
    from ucde.evaluation.comparison_figures import comparison_figures

    written = summary, runs, markdown = [output / name for name in ("summary.csv", "runs.csv", "summary.md")]
    write_table(comparison.summary.map(_inert), summary)
    write_table(comparison.table.map(_inert), runs)
    write_text(_markdown(_cells(comparison).map(printable)), markdown)
    if output == OUTPUTS / REPORT:  # shared by all selections, so the last one's figures would mislead
        for earlier in (*output.glob("bands_*.*"), *output.glob("against_*.*")):
            earlier.unlink()
    outcome = Outcome(output, formats, {}, [])
    with outcome.attempt("drawing the figures"):
        written += save_figures(lambda: comparison_figures(comparison), output, formats)
    for warning in outcome.warnings:
        terminal.warn(warning)
    return written


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[=@]|[-+](?![\d.e+-]*$)", cell) else cell


def _markdown(cells: pd.DataFrame) -> str:
    rows = [
        [re.sub(r"[\\`*|<>\[\]$&]|\b_|_\b", r"\\\g<0>", cell) for cell in row] for row in (cells.columns, *cells.values)
    ]
    rows.insert(1, ["---"] * cells.shape[1])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
