"""`ucde.integrate`: an integral with a posterior."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ucde.errors import InputError
from ucde.problems.files import find_source
from ucde.problems.integral import Integral, build_integral, read_domain
from ucde.quadrature.driver import run
from ucde.quadrature.evaluations import Evaluations
from ucde.quadrature.measure import Measure
from ucde.quadrature.result import IntegralResult
from ucde.quadrature.terms import Term
from ucde.report import Observer
from ucde.settings.integrate import MOST_NODES, IntegrateSettings

if TYPE_CHECKING:
    import pandas as pd


def integrate(
    problem: Any,
    *,
    domain: Any = None,
    log: bool = False,
    resume: "pd.DataFrame | str | os.PathLike[str] | None" = None,
    observer: Observer | None = None,
    **settings: Any,
) -> IntegralResult:
    """Integrate a problem file, a built-in's name, a dict or a callable. `settings` are those of `IntegrateSettings`.

    A callable needs a `domain`. With `{"x": [0, 1], "y": {"mean": 0, "std": 1}}` or `[0, 1]` it receives one float per
    variable; with a list, `[[0, 1], [0, 2]]`, one array. `log=True` says that it returns the integrand's logarithm.

    Whatever interrupts the run carries the evaluations so far as `.partial`, a table that `resume` takes.
    """
    checked = IntegrateSettings.of(settings)
    if callable(problem):
        evaluations, formula = _of_callable(problem, domain, log), None
    else:
        integral = _of_file(problem, domain, log)
        evaluations, formula = Evaluations.of(integral), Term.of(integral)
    proposal = None if checked.proposal is None else _proposal(checked.proposal, evaluations)
    if resume is not None:
        evaluations.restore(_table(resume, [*evaluations.names, evaluations.column]))
        if checked.rule != "mc" and len(evaluations) > MOST_NODES:
            raise InputError(f"resume: rule={checked.rule} takes at most {MOST_NODES} evaluations; pass fewer rows")
    try:
        result = run(evaluations, checked, proposal, observer, formula)
    except BaseException as error:
        error.partial = evaluations.table()  # type: ignore[attr-defined]
        raise
    result.report.announce()
    return result


def _of_file(problem: Any, domain: Any, log: bool) -> Integral:
    if domain is not None or log:
        raise InputError("`domain` and `log` go with a callable; a problem states its own domain and integrand")
    return build_integral(find_source(problem, ("integral",)))


def _of_callable(function: Callable[..., Any], domain: Any, log: bool) -> Evaluations:
    domain = domain.tolist() if isinstance(domain, np.ndarray) else domain
    if domain is None:
        raise InputError("a callable needs a domain, such as domain={'x': [0, 1]}")
    listed = isinstance(domain, list | tuple)
    as_array = listed and not any(map(np.isscalar, domain))
    if listed:
        domain = {f"x{index}": axis for index, axis in enumerate(domain)} if as_array else {"x": domain}
    axes = read_domain(domain)
    return Evaluations(function if as_array else lambda x: function(*x.tolist()), list(axes), Measure.of(axes), log)


def _proposal(entry: Mapping[str, Any], evaluations: Evaluations) -> Measure:
    """In the standard coordinates of the domain, whose own distribution serves any variable left out."""
    given, measure = read_domain(entry, where="proposal"), evaluations.measure
    if strangers := [name for name in given if name not in evaluations.names]:
        raise InputError(f"proposal: {strangers[0]!r} is not a variable; choose from {', '.join(evaluations.names)}")
    drawn, axes = dict(zip(given, Measure.of(given).axes)), []
    for name, axis in zip(evaluations.names, measure.axes):
        own = drawn.get(name, axis)
        axes.append(type(own)((own.origin - axis.origin) / axis.scale, own.scale / axis.scale))
        low, high = own.cdf((np.array(axis.limits) - axes[-1].origin) / axes[-1].scale)
        if high - low < 1e-6:
            raise InputError(f"proposal.{name}: it lies outside the domain; move it to where the integrand is large")
    return Measure(axes)


def _table(resume: Any, columns: list[str]) -> "pd.DataFrame":
    import pandas as pd

    if isinstance(resume, pd.DataFrame):
        return resume
    if not isinstance(resume, str | os.PathLike):
        raise InputError(f"resume: expected a DataFrame of evaluations or a CSV file, received {type(resume).__name__}")
    from ucde.problems.tables import read_table

    return read_table(Path(resume), columns, ignore_others=True)
