"""Readers for the entries that all kinds of problem file share."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import sympy

from ucde.errors import InputError, suggestion
from ucde.problems.parser import parse
from ucde.problems.priors import Prior
from ucde.problems.scope import Scope
from ucde.problems.symbols import parameter_symbol, with_values
from ucde.problems.tokens import NAME

MAX_DERIVED_SIZE = 200
MAX_NAMES_SHOWN = 12
NO_NAMES = Scope()


def read_mapping(entry: Any, where: str, example: str) -> Mapping[str, Any]:
    if entry is not None and not isinstance(entry, Mapping):
        raise InputError(f"{where}: expected a mapping such as {example}, received {entry!r:.60}")
    if stray := [key for key, value in (entry or {}).items() if value is None and not re.fullmatch(NAME, str(key))]:
        raise InputError(
            f"{where}: {stray[0]!r:.40} is no `name: value` pair; write as in {example}, with a space after the colon, "
            "a decimal point, and quotes around text that holds a comma"
        )
    return entry or {}


def read_list(entry: Any, where: str) -> list[Any]:
    """A single item may stand without its list."""
    if isinstance(entry, Mapping):
        raise InputError(f"{where}: expected a list with one `- ` line for each, and `=` in place of `:`")
    return list(entry) if isinstance(entry, list | tuple) else [] if entry is None else [entry]


def check_keys(entry: Mapping[str, Any], allowed: Collection[str], required: Collection[str], where: str) -> None:
    for key in entry:
        if key not in allowed:
            raise InputError(f"{where}: unknown key {key!r}; {suggestion(key, allowed)}")
    for key in required:
        if entry.get(key) in (None, [], {}):
            raise InputError(f"{where}: `{key}` is missing; add it")


def check_names(names: Sequence[Any], reserved: Collection[str] = ()) -> None:
    """All the names that one file declares."""
    seen = set()
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(NAME, name):
            raise InputError(f"{name!r:.60} is not a name; use a letter, then letters, digits and underscores")
        if name in seen:
            raise InputError(f"the name {name!r} is declared twice; rename one")
        if name in reserved:
            raise InputError(f"the name {name!r} is taken by a column of the results; choose another")
        seen.add(name)


def read_number(entry: Any, where: str, scope: Scope = NO_NAMES) -> float:
    """A number, or an expression of the certain parameters such as `2*pi/omega`."""
    if isinstance(entry, float) and not math.isfinite(entry):
        raise InputError(f"{where}: {entry} is not finite; give a number")
    value = with_values(parse(_python_scalar(entry), scope, where), scope.fixed)
    if value.free_symbols:
        raise InputError(f"{where}: `{entry}` depends on an uncertain parameter; give a fixed number")
    if not value.is_real or not math.isfinite(float(value)):
        raise InputError(f"{where}: `{entry}` is too large or not a finite real number")
    return float(value)


def _python_scalar(entry: Any) -> Any:
    return entry.item() if getattr(entry, "ndim", None) == 0 else entry


def read_interval(entry: Any, where: str, scope: Scope = NO_NAMES) -> tuple[float, float]:
    if not isinstance(entry, list | tuple) or len(entry) != 2:
        raise InputError(f"{where}: expected [low, high], received {entry!r:.60}")
    low, high = (read_number(end, where, scope) for end in entry)
    if not low < high or not math.isfinite(high - low):
        raise InputError(f"{where}: expected [low, high] with low below high, received [{low:g}, {high:g}]")
    return low, high


def read_extent(source: Mapping[str, Any], scope: Scope) -> tuple[tuple[float, float], ...]:
    """A problem's `domain`, widened by its `extrapolate`."""
    wider = read_mapping(source.get("extrapolate"), "extrapolate", "{t: [0, 2]}")
    check_keys(wider, list(source["domain"]), (), "extrapolate")
    extent = []
    for name, ends in source["domain"].items():
        low, high = read_interval(ends, f"domain.{name}", scope)
        far_low, far_high = read_interval(wider[name], f"extrapolate.{name}", scope) if name in wider else (low, high)
        extent.append((min(low, far_low), max(high, far_high)))
    return tuple(extent)


def read_prior(entry: Mapping[str, Any], where: str, scope: Scope = NO_NAMES) -> Prior:
    """`{mean, std}`, with `distribution: lognormal` if wanted, or `{low, high}` for a uniform."""
    family = entry.get("distribution", "uniform" if "low" in entry or "high" in entry else "normal")
    if family not in ("normal", "lognormal", "uniform"):
        raise InputError(f"{where}.distribution: choose normal, lognormal or uniform, not {family!r:.60}")
    keys = ("low", "high") if family == "uniform" else ("mean", "std")
    check_keys(entry, ("distribution", *keys), keys, where)
    if family == "uniform":
        low, high = read_interval([entry["low"], entry["high"]], where, scope)
        return Prior("uniform", low, high - low)
    mean, std = (read_number(entry[key], f"{where}.{key}", scope) for key in keys)
    if std < 0 or (family == "lognormal" and mean <= 0):
        raise InputError(f"{where}: {'std must not be negative' if std < 0 else 'a log-normal mean must be positive'}")
    if family == "normal" or std == 0:
        return Prior("normal", mean, std)
    variance = math.log1p((std / mean) ** 2)
    return Prior("lognormal", math.log(mean) - variance / 2, math.sqrt(variance))


@dataclass(frozen=True)
class Parameters:
    values: dict[str, float]  # parameter i is `parameter_symbol(i)`; an uncertain one stands at its median
    priors: dict[str, Prior]
    scope: Scope


def read_parameters(entry: Any) -> Parameters:
    """A parameter is a number, a distribution, or an expression of the other parameters."""
    entries = read_mapping(entry, "parameters", "{k: 1.5}")
    check_names(list(entries))
    values: dict[str, float] = {}
    priors: dict[str, Prior] = {}
    meanings: dict[str, sympy.Expr] = {}
    fixed: dict[sympy.Symbol, float] = {}
    scope = Scope(parameters=meanings, fixed=fixed)
    for name in in_order_of_need(entries, "parameters", names_in):
        value, where, symbol = entries[name], f"parameters.{name}", parameter_symbol(len(values))
        if isinstance(value, Mapping):
            prior = read_prior(value, where, scope)
            values[name], meanings[name] = float(prior.from_standard(0.0)), symbol
            if prior.scale > 0:
                priors[name] = prior
                continue
        elif isinstance(value, str) and not fixed.keys() >= (derived := parse(value, scope, where, True)).free_symbols:
            if sympy.count_ops(derived) > MAX_DERIVED_SIZE:
                raise InputError(f"{where}: it is too large once written out; simplify it")
            meanings[name] = derived
            continue
        else:
            values[name], meanings[name] = read_number(value, where, scope), symbol
        fixed[symbol] = values[name]
    return Parameters(values, priors, scope)


def in_order_of_need(entries: Mapping[str, Any], where: str, needs_of: Callable[[Any], list[str]]) -> list[str]:
    """Those that need no other come first, in the file's order, and so on. Saved results rely on this order."""
    needs = {name: [other for other in needs_of(value) if other in entries] for name, value in entries.items()}
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(needs).static_order():
            depths[name] = max((depths[other] + 1 for other in needs[name]), default=0)
    except CycleError as error:
        circle = ", ".join(name for name in entries if name in set(error.args[1][:MAX_NAMES_SHOWN]))
        if circle in entries:
            raise InputError(f"{where}: {circle} is defined by itself; write it without its own name") from None
        raise InputError(f"{where}: {circle} are defined by each other; give one a number") from None
    return sorted(entries, key=depths.__getitem__)


def names_in(value: Any) -> list[str]:
    parts = value.values() if isinstance(value, Mapping) else [value]
    return [name for part in parts if isinstance(part, str) for name in re.findall(rf"(?<![\w.]){NAME}", part)]
