"""One run as the user asked for it: Hydra's config taken apart."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf
from pydantic import field_validator

from ucde.app.config_source import group_files
from ucde.app.folders import Record
from ucde.app.jobs import job_named
from ucde.app.jobs.job import Job, Source
from ucde.errors import InputError
from ucde.problems.files import OUTLINE, problem_files, read_problem_file
from ucde.settings.base import Settings
from ucde.settings.targets import KEY

MAX_LISTED_PARAMETERS = 100


class OutputSettings(Settings):
    figures: tuple[Literal["png", "pdf", "svg"], ...]
    objective: str | None
    vtk: bool

    @field_validator("figures", mode="before")
    @classmethod
    def _one_or_none(cls, value: Any) -> Any:
        return [] if value in (None, False, "none") else [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class Request:
    command: str
    group: str
    problem: str
    source: Source
    settings: dict[str, Any]
    output: OutputSettings
    overrides: tuple[str, ...]
    warnings: list[str]
    labels: dict[str, str]  # the files in which a network or method of the user's own was named

    @classmethod
    def of(cls, config: DictConfig, hydra: HydraConf) -> Self:
        command, overrides = str(hydra.job.config_name), tuple(hydra.overrides.task)
        job = job_named(command)
        values: Any = OmegaConf.to_container(config, resolve=True)
        sources = {group: source for group in job.problem_groups if (source := values.pop(group, None)) is not None}
        group = _chosen_group(job, sources, overrides, hydra.runtime.choices)
        name = Path(hydra.runtime.choices[group]).name.removesuffix(".yaml").removesuffix(".yml")
        output = OutputSettings.of({key: values.pop(key, None) for key in OutputSettings.model_fields})
        source, warnings = sources[group], []
        if key := _outdates_exact(source, group_files(job, group)[name]):
            del source["exact"]
            warnings.append(f"{group}.{key} was overridden, so the file's `exact` is not used for scoring")
        own = [key for key in job.setting_groups if isinstance(values.get(key), Mapping) and KEY in values[key]]
        labels = {key: Path(hydra.runtime.choices[key]).stem for key in own}
        return cls(command, group, name, source, values, output, overrides, warnings, labels)

    @property
    def job(self) -> Job:
        return job_named(self.command)

    def config(self) -> dict[str, Any]:
        return {self.group: self.source, **self.settings}

    def record(self, name: str | None = None) -> Record:
        parameters = self.parameters()
        return Record(
            name=name or f"{parameters.get('method') or parameters.get('rule') or self.command} {self.problem}",
            command=shlex.join(("ucde", self.command, *self.overrides)),
            fingerprint=self.fingerprint(),
            parameters=parameters,
        )

    def parameters(self) -> dict[str, str]:
        """The config as flat text, under the keys that override it."""
        source = {key: value for key, value in self.source.items() if key != "exact"}
        problem = dict(_flattened(source, self.group))
        if len(problem) > MAX_LISTED_PARAMETERS:
            typed = {override.lstrip("+").split("=")[0] for override in self.overrides}
            problem = {key: value for key, value in problem.items() if key in typed}
        settings = {key.removesuffix(".name"): value for key, value in _flattened(self.settings)}
        return {"job": self.command, "problem": self.problem, **settings, **self.labels, **problem}

    def fingerprint(self) -> str:
        """Changes with anything that the result depends on, the files that the problem names included."""
        digest = hashlib.sha256(json.dumps([version("ucde"), self.command, self.config()]).encode())
        for key, value in _flattened(self.source):
            if key.endswith(".file") and Path(value).is_file():
                digest.update(Path(value).read_bytes())
            for file in OUTLINE.findall(value) if key.startswith("shape.") else ():
                digest.update(Path(file).read_bytes() if Path(file).is_file() else b"")
        return digest.hexdigest()


def _chosen_group(job: Job, sources: Mapping[str, Any], overrides: tuple[str, ...], choices: Mapping[str, Any]) -> str:
    named = {override.split("=")[0] for override in overrides if not override.endswith("=null")} & {*job.problem_groups}
    if len(named) > 1:
        raise InputError(f"{' and '.join(sorted(named))} are both given; a run has one problem")
    if len(sources) > 1:
        used = [group for group in job.problem_groups if choices.get(group)][-1]
        raise InputError(f"the problem is {used}={choices[used]}, so the keys that change it start with `{used}.`")
    group = next(iter(sources), job.problem_groups[0])
    if not sources or not choices.get(group):
        raise InputError(f"name a problem with {group}=NAME; choose from {', '.join(sorted(problem_files(group)))}")
    return group


def _outdates_exact(source: Source, path: Path) -> str | None:
    """An overridden key after which the file's `exact` need not hold: any but a parameter that it mentions."""
    if "exact" not in source or source["exact"] != (written := read_problem_file(path)).get("exact"):
        return None
    harmless = ("extrapolate", "guess", "data", "domain", "quantities") if "equations" in source else ()
    mentioned = {f"parameters.{name}" for name in re.findall(r"\w+", str(source["exact"]))}
    changed = sorted(key for key, _ in set(_flattened(source)) ^ set(_flattened(written)))
    return next((key for key in changed if key not in mentioned and key.split(".")[0] not in harmless), None)


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        name = f"{prefix}.{key}" if prefix else str(key)
        if isinstance(value, Mapping):
            yield from _flattened(value, name)
        elif isinstance(value, list):
            yield name, f"[{', '.join(map(str, value))}]"
        elif value is not None:
            yield name, str(value)
