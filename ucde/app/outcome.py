"""What a finished run adds to its result: scores, tables and figures. None of these may cost the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ucde.app import interrupts
from ucde.app.folders import FIGURES, replacing, write_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass
class Outcome:
    folder: Path
    figure_formats: Sequence[str]
    metrics: dict[str, float]
    warnings: list[str]
    writes_vtk: bool = False

    @contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            interrupts.check()
            self.warnings.append(f"{part} failed ({type(error).__name__}: {error}); the result itself is saved")

    def write_table(self, name: str, table: "pd.DataFrame") -> None:
        write_table(table, self.folder / f"{name}.csv")

    def draw(self, figures: Callable[[], Mapping[str, "Figure"]]) -> None:
        with self.attempt("drawing the figures"):
            save_figures(figures, self.folder / FIGURES, self.figure_formats)


def save_figures(figures: Callable[[], Mapping[str, "Figure"]], folder: Path, formats: Sequence[str]) -> list[Path]:
    if not formats:
        return []
    from ucde.evaluation.style import paper_style

    saved = []
    with paper_style():
        for name, figure in figures().items():
            for suffix in formats:
                saved.append(folder / f"{name}.{suffix}")
                with replacing(saved[-1]) as partial:
                    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 2}} if suffix == "png" else {}
                    figure.savefig(partial, format=suffix, **options)
    return saved
