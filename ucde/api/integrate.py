"""`ucde.integrate`: an integral with a posterior."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ucde.errors import InputError
from ucde.problems.files import find_source
from ucde.problems.integral import Domain, build_integral, read_domain
from ucde.quadrature.driver import run
from ucde.quadrature.evaluations import Evaluations
from ucde.quadrature.measure import Axis, Interval, Measure, Normal
from ucde.quadrature.result import IntegralResult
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
    evaluations = _of_callable(problem, domain, log) if callable(problem) else _of_file(problem, domain, log)
    proposal = None if checked.proposal is None else _proposal(checked.proposal, evaluations)
    if resume is not None:
        evaluations.restore(_read_table(resume) if isinstance(resume, str | os.PathLike) else resume)
        if checked.rule != "mc" and len(evaluations) > MOST_NODES:
            raise InputError(f"resume: rule={checked.rule} takes at most {MOST_NODES} evaluations; pass fewer rows")
    try:
        return run(evaluations, checked, proposal, observer)
    except BaseException as error:
        error.partial = evaluations.table()  # type: ignore[attr-defined]
        raise


def _of_file(problem: Any, domain: Any, log: bool) -> Evaluations:
    if domain is not None or log:
        raise InputError("`domain` and `log` go with a callable; a problem states its own domain and integrand")
    integral = build_integral(find_source(problem, ("integral",)))
    return Evaluations(integral, list(integral.domain), _measure(integral.domain), integral.logarithmic, True)


def _of_callable(function: Callable[..., Any], domain: Any, log: bool) -> Evaluations:
    domain = domain.tolist() if isinstance(domain, np.ndarray) else domain
    if domain is None:
        raise InputError("a callable needs a domain, such as domain={'x': [0, 1]}")
    listed = isinstance(domain, list | tuple)
    as_array = listed and not any(map(np.isscalar, domain))
    if listed:
        domain = {f"x{index}": axis for index, axis in enumerate(domain)} if as_array else {"x": domain}
    axes = read_domain(domain)
    return Evaluations(function if as_array else lambda x: function(*x.tolist()), list(axes), _measure(axes), log)


def _measure(domain: Domain) -> Measure:
    kinds: dict[str, type[Axis]] = {"uniform": Interval, "normal": Normal}
    return Measure([kinds[axis.family](axis.location, axis.scale) for axis in domain.values()])


def _proposal(entry: Mapping[str, Any], evaluations: Evaluations) -> Measure:
    """In the standard coordinates of the domain, whose own distribution serves any variable left out."""
    given, measure = read_domain(entry, where="proposal"), evaluations.measure
    if strangers := [name for name in given if name not in evaluations.names]:
        raise InputError(f"proposal: {strangers[0]!r} is not a variable; choose from {', '.join(evaluations.names)}")
    drawn, axes = dict(zip(given, _measure(given).axes)), []
    for name, axis in zip(evaluations.names, measure.axes):
        own = drawn.get(name, axis)
        axes.append(type(own)((own.origin - axis.origin) / axis.scale, own.scale / axis.scale))
        low, high = own.cdf((np.array(axis.limits) - axes[-1].origin) / axes[-1].scale)
        if high - low < 1e-6:
            raise InputError(f"proposal.{name}: it lies outside the domain; move it to where the integrand is large")
    return Measure(axes)


def _read_table(path: "str | os.PathLike[str]") -> "pd.DataFrame":
    import pandas as pd

    try:
        with Path(path).open("rb") as file:  # opened here, since pandas would fetch a path that looks like a URL
            return pd.read_csv(file, float_precision="round_trip", skipinitialspace=True)
    except (OSError, ValueError) as error:
        raise InputError(f"resume: {path} cannot be read as CSV ({error}); give a table of evaluations") from None
