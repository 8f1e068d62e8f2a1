"""An integral's problem file: bounds or a normal density for each variable, and an integrand or its logarithm."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems import fields
from ucde.problems.compiled import evaluate
from ucde.problems.parser import parse
from ucde.problems.priors import Prior
from ucde.problems.scope import Scope
from ucde.problems.symbols import variable_symbol

MAX_VARIABLES = 50
INTEGRAND_KEYS = ("integrand", "log_integrand")

Domain = dict[str, Prior]  # a uniform stands for bounds, which are integrated over without dividing by their width


@dataclass(frozen=True)
class Integral:
    domain: Domain
    expression: sympy.Expr
    logarithmic: bool
    parameters: Mapping[sympy.Symbol, float]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The expression at each row."""
        arguments = [*map(variable_symbol, range(len(self.domain))), *self.parameters]
        return evaluate([self.expression], arguments, [*points.T, *self.parameters.values()])[:, 0]


def build_integral(source: Mapping[str, Any]) -> Integral:
    """`exact` is allowed and left unread."""
    fields.check_keys(source, ("domain", "parameters", *INTEGRAND_KEYS, "exact"), ("domain",), "the integral")
    given = [key for key in INTEGRAND_KEYS if source.get(key) is not None]
    if len(given) != 1:
        raise InputError("the integral: give exactly one of `integrand` and `log_integrand`")
    parameters = fields.read_parameters(source.get("parameters"))
    if parameters.priors:
        name = next(iter(parameters.priors))
        raise InputError(f"parameters.{name}: to integrate over it, move it to `domain`; otherwise give a number")
    domain = read_domain(source["domain"], parameters.scope)
    fields.check_names([*domain, *parameters.scope.parameters])
    scope = Scope(variables=list(domain), parameters=parameters.scope.parameters)
    expression = parse(source[given[0]], scope, given[0])
    return Integral(domain, expression, given[0] == "log_integrand", parameters.scope.fixed)


def read_domain(entry: Any, scope: Scope = fields.NO_NAMES, where: str = "domain") -> Domain:
    entries = fields.read_mapping(entry, where, "{x: [0, 1], y: {mean: 0, std: 1}}")
    if not 1 <= len(entries) <= MAX_VARIABLES:
        raise InputError(f"{where}: expected 1 to {MAX_VARIABLES} variables, received {len(entries)}")
    fields.check_names(list(entries), reserved=INTEGRAND_KEYS)
    return {name: _read_axis(value, f"{where}.{name}", scope) for name, value in entries.items()}


def _read_axis(entry: Any, where: str, scope: Scope) -> Prior:
    if isinstance(entry, Mapping):
        fields.check_keys(entry, ("mean", "std"), ("mean", "std"), where)
        axis = fields.read_prior(entry, where, scope)
    else:
        ends = entry.tolist() if isinstance(entry, np.ndarray) else entry
        if isinstance(ends, list | tuple) and any(str(end).lower().lstrip("+-.") in ("inf", "oo") for end in ends):
            raise InputError(f"{where}: bounds must be finite; cut the range off, or integrate against {{mean, std}}")
        low, high = fields.read_interval(ends, where, scope)
        axis = Prior("uniform", low, high - low)
    if axis.scale <= 1e-12 * abs(axis.location):
        raise InputError(f"{where}: it has no width that floating-point numbers can resolve; widen or shift it")
    return axis


def exact_integral(source: Mapping[str, Any]) -> float | None:
    """For scoring only."""
    if source.get("exact") is None:
        return None
    return fields.read_number(source["exact"], "exact", fields.read_parameters(source.get("parameters")).scope)
