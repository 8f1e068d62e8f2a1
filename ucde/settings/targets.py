"""Networks, methods and callbacks that are named by `_target_`, and when a saved run may name one."""

import json
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import SerializerFunctionWrapHandler, ValidatorFunctionWrapHandler, WrapSerializer, WrapValidator

from ucde.errors import InputError, UcdeError

KEY = "_target_"
BUILT_IN_NETWORKS = {name: f"ucde.neural.models.builtin.{name}" for name in ("mlp", "siren", "fourier")}
NAMING_GROUPS = ("network", "method", "experiment")  # of the user's conf/. A problem file is data, and vouches for none

_offered: ContextVar[tuple[Any, ...]] = ContextVar("offered", default=())


@dataclass(frozen=True)
class Target:
    target: Any  # a dotted name, or in Python the object itself
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, Mapping):
            return cls(value[KEY], {key: item for key, item in value.items() if key != KEY})
        return cls(value.func, value.keywords) if isinstance(value, partial) and not value.args else cls(value)

    @property
    def name(self) -> str:
        if isinstance(self.target, str):
            return self.target
        named = self.target if hasattr(self.target, "__qualname__") else type(self.target)
        return f"{named.__module__}.{named.__qualname__}"

    def resolve(self, role: str) -> Any:
        if not isinstance(self.target, str):
            return self.target
        folder = str(Path.cwd())
        sys.path.insert(0, folder)
        try:
            with blamed_on(f"{role}: cannot import {self.target} from the working directory or the installed packages"):
                return pkgutil.resolve_name(self.target)
        finally:
            sys.path.remove(folder)

    def call(self, role: str, **given: Any) -> Any:
        function, options = self.resolve(role), _instantiated(self.options, role)
        with blamed_on(f"{role}: calling {self.name} with {', '.join([*given, *options]) or 'nothing'} failed"):
            return function(**given, **options)

    def state(self) -> dict[str, Any]:
        """Without the options that are not plain data."""
        state = {KEY: self.name}
        for key, value in self.options.items():
            with suppress(TypeError, ValueError):
                state[key] = json.loads(json.dumps(value))
        return state


def _instantiated(value: Any, role: str) -> Any:
    if isinstance(value, Mapping) and KEY in value:
        return Target.of(value).call(role)
    if isinstance(value, Mapping):
        return {key: _instantiated(item, role) for key, item in value.items()}
    return [_instantiated(item, role) for item in value] if isinstance(value, list) else value


@contextmanager
def blamed_on(cause: str) -> Iterator[None]:
    """A failure in a user's own code becomes one line, which says where it was."""
    try:
        yield
    except UcdeError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).parent == Path.cwd()]
        place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        raise InputError(f"{cause}: {type(error).__name__}: {' '.join(str(error).split()):.400}{place}") from error


def targets_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping) and KEY in value:
        yield str(value[KEY])
    for item in value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ():
        yield from targets_in(item)


@contextmanager
def offering(objects: Iterable[Any]) -> Iterator[None]:
    """The networks and methods that a caller hands to `ucde.load`."""
    token = _offered.set(tuple(objects))
    try:
        yield
    finally:
        _offered.reset(token)


def trusted(role: str, saved: Mapping[str, Any]) -> Target:
    """A saved run's target, if the user names it too. The run alone never causes an import."""
    target, unvouched = Target.of(saved), list(targets_in(saved))
    for offered in map(Target.of, _offered.get()):
        if offered.name == target.name:
            target = Target(offered.target, {**target.options, **offered.options})
            unvouched = list(targets_in(target.options))
    named = {*BUILT_IN_NETWORKS.values(), *_named_by_user()}
    if missing := [name for name in unvouched if name not in named]:
        raise InputError(
            f"this run needs the {role} {missing[0]:.200}, and a saved run never causes an import by itself; work in a "
            f"folder where a file in conf/{role}/ has it as `{KEY}`, or pass it as ucde.load(folder, using=[...])"
        )
    return target


def _named_by_user() -> Iterator[str]:
    for path in (path for group in NAMING_GROUPS for path in Path("conf", group).glob("*.y*ml")):
        with suppress(OSError, yaml.YAMLError, RecursionError):
            yield from targets_in(yaml.safe_load(path.read_bytes()))


def _read(value: Any, built_in: ValidatorFunctionWrapHandler) -> Any:
    is_named = isinstance(value, Mapping) and KEY in value
    if is_named or isinstance(value, Target) or callable(value) or hasattr(value, "fit"):
        return Target.of(value)
    return built_in(value)


def _written(value: Any, built_in: SerializerFunctionWrapHandler) -> Any:
    return value.state() if isinstance(value, Target) else built_in(value)


# As annotations, these let a Target stand in place of a built-in's settings.
READS_TARGET, WRITES_TARGET = WrapValidator(_read), WrapSerializer(_written)
