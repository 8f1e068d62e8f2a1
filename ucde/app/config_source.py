"""Where Hydra gets a job's configuration: the built-in conf/, the user's conf/, and the defaults of the settings."""

from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import yaml
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from ucde.app.jobs import job_named
from ucde.app.jobs.job import Job
from ucde.errors import InputError, suggestion
from ucde.problems.files import problem_files, read_problem_file
from ucde.settings.targets import KEY, targets_in

HYDRA_GROUPS = ("experiment", "launcher", "sweeper")  # ordinary Hydra files, read only when the user names them
TEXTBOOK = "textbook"  # what `experiment=textbook` changes in each method
CODE_GROUPS = ("network", "method", "callbacks")  # whose files may name a class


def group_files(job: Job, group: str) -> dict[str, Path]:
    """A problem group also finds the files of the job's other kinds, so that one sweep can hold ODEs and PDEs."""
    others = job.problem_groups if group in job.problem_groups else ()
    return {name: path for kind in (*others, group) for name, path in problem_files(kind).items()}


class JobSource(ConfigSource):
    """Serves ucde://JOB?GROUP=DEFAULT. A problem file is handed over as plain data, nested so that Hydra obeys none."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self.command, _, query = self.path.partition("?")
        self.default_choices = dict(parse_qsl(query))

    @staticmethod
    def scheme() -> str:
        return "ucde"

    def available(self) -> bool:
        return True

    @property
    def job(self) -> Job:
        return job_named(self.command)

    @property
    def groups(self) -> tuple[str, ...]:
        return (*self.job.problem_groups, *self.job.setting_groups, *HYDRA_GROUPS)

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", TEXTBOOK, *self.groups)

    def is_config(self, config_path: str) -> bool:
        """Any name in a group is claimed, to be refused with advice. Hydra also asks after None, for an unset group."""
        group, slash, name = config_path.partition("/")
        if group == TEXTBOOK:
            return name.removesuffix(".yaml") in problem_files(TEXTBOOK)
        return group in self.groups and name != "None" if slash else config_path in (self.command, "config")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not config_path:
            return [] if results_filter == ObjectType.CONFIG else sorted(self.groups)
        return [] if results_filter == ObjectType.GROUP else sorted(filter(str.isprintable, problem_files(config_path)))

    def load_config(self, config_path: str) -> ConfigResult:
        group, slash, name = config_path.partition("/")
        if not slash:
            return self._primary(config_path)
        known = group_files(self.job, group)
        if (path := known.get(name.removesuffix(".yaml").removesuffix(".yml"))) is None:
            remedy = suggestion(name, sorted(problem_files(group)))
            raise InputError(f"{group}={name}: not a built-in, and there is no conf/{group}/{name}.yaml; {remedy}")
        if group in self.job.problem_groups:
            return self._result(dict.fromkeys(self.job.problem_groups) | {group: read_problem_file(path)})
        if group in self.job.setting_groups:
            return self._result({group: self._setting(group, path)})
        return self._hydra_file(path)

    def _setting(self, group: str, path: Path) -> Any:
        content = read_problem_file(path)
        if group not in CODE_GROUPS or not any(targets_in(content)):
            return self.job.settings.of({group: content}).model_dump(include={group})[group]
        arguments = OmegaConf.load(path)  # in which `true` is no name
        return {path.stem: arguments} if group == "callbacks" and KEY in content else arguments

    def _primary(self, name: str) -> ConfigResult:
        result = self._hydra_file(Path(str(files("ucde.conf"))) / f"{name}.yaml")
        if name == self.command:
            for entry in result.config["defaults"]:
                for group in self.default_choices.keys() & set(() if isinstance(entry, str) else entry):
                    entry[group] = self.default_choices[group]
            defaults = self.job.settings().model_dump(mode="json", exclude=set(self.job.setting_groups))
            result.config = OmegaConf.merge(result.config, defaults)
        return result

    def _hydra_file(self, path: Path) -> ConfigResult:
        try:
            return self._result(OmegaConf.load(path))
        except (yaml.YAMLError, UnicodeError) as error:
            raise InputError(f"{path}: {' '.join(str(error).split())}") from None

    def _result(self, content: Any) -> ConfigResult:
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(content), {"package": "_global_"})
