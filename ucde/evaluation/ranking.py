"""Which metrics are shown first, and which says that one run is better than another."""

from collections.abc import Collection

from ucde.errors import InputError
from ucde.report import QUANTITIES

HEADLINE = (
    "train/rel_l2",
    "train/coverage",
    "train/crps",
    "extrapolation/coverage",
    "extrapolation/crps",
    "integral/mean",
    "integral/std",
    "integral/evaluations",
)
# A proper score first, since it judges the mean and the band together.
PREFERRED = ("extrapolation/crps", "train/crps", "integral/std", "stage1/estimated_error", "train/mean_std")


def is_missing_quantity(available: Collection[str], chosen: str | None, listed: Collection[str]) -> bool:
    """Whether the objective is a quantity of the problem that had no finite value in this run."""
    name = str(chosen).removeprefix(QUANTITIES).split("/")[0]
    return name in listed and f"{QUANTITIES}{name}/mean" not in available


def ranking_metric(available: Collection[str], chosen: str | None = None) -> str | None:
    """A quantity's name stands for its mean."""
    if (mean := f"{QUANTITIES}{chosen}/mean") in available:
        return mean
    if chosen is not None and chosen not in available:
        raise InputError(f"no metric {chosen!r} was logged; choose from {', '.join(sorted(available))}")
    return chosen or next((name for name in (*PREFERRED, *available) if name in available), None)
