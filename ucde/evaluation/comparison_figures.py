"""The figures of a comparison: bands side by side for each equation, and scores against each swept number."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.evaluation.comparison import UNSET, Comparison

MAX_FIGURES = 8  # of each kind
MAX_PANELS = 8
MAX_ROWS = 3
SCORES = ("train/coverage", "extrapolation/coverage", "train/crps", "extrapolation/crps")


def comparison_figures(comparison: Comparison) -> dict[str, Figure]:
    figures, by_problem = {}, {}
    runs = comparison.table[comparison.finished]
    for problem in runs["problem"].unique()[:MAX_FIGURES]:
        best = comparison.summary[comparison.summary["problem"] == problem].head(MAX_PANELS)
        keys = ["problem", *comparison.varied]
        shown = runs.drop_duplicates(keys).merge(best[keys])
        tables = {
            _label(row, comparison.varied) or style.plain(problem): pd.read_csv(path, converters={"unknown": str})
            for _, row in shown.iterrows()
            if (path := Path(row["folder"]) / "predictions.csv").exists()
        }
        if tables:
            figures[f"bands_{_file_name(problem)}"] = _bands(tables)
            by_problem[problem] = tables
    if len(by_problem) > 1 and comparison.varied == ["method"]:
        figures["methods_by_equations"] = _grid(by_problem, [style.plain(name) for name in runs["method"].unique()])
    swept = [key for key in comparison.varied if _numbers(runs[key]).nunique() > 1]
    for key in swept[:MAX_FIGURES]:
        figures[f"against_{_file_name(key)}"] = _against(comparison, key, swept)
    return figures


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]", "_", text)


def _numbers(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column, errors="coerce")


def _label(row: pd.Series, keys: list[str]) -> str:
    def part(key: str) -> str:
        value = pd.to_numeric(row[key], errors="coerce")
        return f"{key.split('.')[-1]}={value:.4g}" if np.isfinite(value) else f"{row[key]:.30}"

    return style.plain(", ".join(part(key) for key in keys if row[key] != UNSET))


def _curve(table: pd.DataFrame, unknown: str) -> pd.DataFrame:
    """An unknown along the first variable. A PDE is cut where its solution varies most."""
    rows = table[table["unknown"] == unknown]
    others = list(table.columns[1 : list(table.columns).index("unknown")])
    if others and len(rows):
        inside = rows[rows["region"] == "train"]
        variation = inside.groupby(others)["reference" if "reference" in rows else "mean"].std()
        rows = rows[(rows[others] == np.atleast_1d(variation.idxmax())).all(axis=1)]
    return rows if "reference" in rows else rows.assign(reference=np.nan)


def _bands(tables: dict[str, pd.DataFrame]) -> Figure:
    unknowns = next(iter(tables.values()))["unknown"].unique()[:MAX_ROWS]
    columns = min(len(tables), 4)
    blocks = -(-len(tables) // columns)
    figure, grid = style.panels(
        blocks * len(unknowns), columns, width=4.6 if columns == 1 else 2.3, height=1.8, gap=0.55
    )
    for offset, unknown in enumerate(unknowns):
        cells = list(grid[offset :: len(unknowns)].flat)
        for axes in cells[len(tables) :]:
            axes.remove()
        _draw_bands(dict(zip(tables, cells)), tables, unknown)
        for position, (axes, label) in enumerate(zip(cells, tables)):
            axes.set(title=label, ylabel="" if position % columns else axes.get_ylabel())
    style.legend_above(figure)
    return figure


def _grid(by_problem: dict[str, dict[str, pd.DataFrame]], methods: list[str]) -> Figure:
    """A row for each equation's first unknown, and a column for each method."""
    methods = methods[:MAX_PANELS]
    figure, grid = style.panels(len(by_problem), len(methods), width=1.9, height=1.3, gap=0.5)
    for row, (problem, tables) in zip(grid, by_problem.items()):
        _draw_bands(dict(zip(methods, row)), tables, next(iter(tables.values()))["unknown"].iloc[0])
        row[0].set_ylabel(f"{style.plain(problem)}\n{row[0].get_ylabel()}")
        for axes in row[1:]:
            axes.set_ylabel("")
    for axes, method in zip(grid[0], methods):
        axes.set_title(method)
    style.legend_above(figure)
    return figure


def _draw_bands(cells: dict[str, Axes], tables: dict[str, pd.DataFrame], unknown: str) -> None:
    """On one scale. A cell whose run lacks the unknown stays empty."""
    curves = {label: rows for label, table in tables.items() if label in cells and len(rows := _curve(table, unknown))}
    everything = pd.concat(curves.values())
    limits = style.band_limits(*_lines(everything), (everything["region"] == "train").to_numpy())
    for label, rows in curves.items():
        variable, *others = rows.columns[: list(rows.columns).index("unknown")]
        x, inside = rows[variable].to_numpy(), rows.loc[rows["region"] == "train", variable]
        style.shade_domain(cells[label], x, (inside.min(), inside.max()))
        style.draw_band(cells[label], x, _lines(rows), limits)
        place = "".join(f", {name} = {rows[name].iloc[0]:.3g}" for name in others)
        cells[label].set(xlabel=variable, ylabel=f"{unknown}{place}")


def _lines(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    mean, lower, upper, reference = rows[["mean", "lower", "upper", "reference"]].to_numpy(float).T
    return mean, lower, upper, reference


def _against(comparison: Comparison, key: str, swept: list[str]) -> Figure:
    summary = comparison.summary.assign(x=_numbers(comparison.summary[key])).dropna(subset="x").sort_values("x")
    metrics = [name for name in SCORES if name in summary] or comparison.headline[-4:]
    if comparison.objective and comparison.objective not in metrics:
        metrics.append(comparison.objective)
    problems = summary["problem"].unique()[:MAX_PANELS]
    # Every other swept key gets its own line, unless a search has given each run a value of its own.
    others = [name for name in comparison.varied if name != key]
    if others and summary.groupby(others).ngroups > len(style.COLOURS):
        others = [name for name in others if name not in swept]
    labels = summary.apply(lambda row: _label(row, others), axis=1)
    colours = dict(zip(sorted(labels.unique()), style.COLOURS))
    figure, grid = style.panels(len(problems), len(metrics), width=2.2, height=1.8)
    for row, problem in zip(grid, problems):
        rows = summary[summary["problem"] == problem]
        for axes, metric in zip(row, metrics):
            if rows[metric].isna().all():
                axes.remove()
                continue
            for label, colour in colours.items():
                line = rows[labels[rows.index] == label]
                joined = "-" if len(others) == len(comparison.varied) - 1 else "none"
                spread = line[f"{metric} std"].where(np.isfinite(line[f"{metric} std"]), 0)
                values = line[metric].where(np.isfinite(line[metric]))
                axes.errorbar(
                    line["x"], values, spread, color=colour, marker="o", ms=3, ls=joined, lw=1, label=label or None
                )
            _scale(axes, metric, rows["x"].to_numpy(), rows[metric].to_numpy())
            axes.set(xlabel=style.plain(key), ylabel=style.plain(metric), title=style.plain(problem))
    style.legend_above(figure)
    return figure


def _scale(axes: Axes, metric: str, x: np.ndarray, values: np.ndarray) -> None:
    axes.set_xmargin(0.05)
    if x.min() > 0 and x.max() >= 50 * x.min():
        axes.set_xscale("log")
        style.label_decades(axes.xaxis, *style.decades(x, most=300))
    if metric.endswith("coverage"):
        axes.axhline(0.95, color=style.BLACK, linestyle=":", linewidth=1, label="95%")
        axes.set_ylim(-0.03, 1.03)
    else:
        style.log_y_if_wide(axes, values)
