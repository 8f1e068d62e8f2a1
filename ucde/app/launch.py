"""A job as a Hydra application, with Hydra's failures put into one line."""

import os
import re
import secrets
import sys
import traceback
from concurrent.futures import BrokenExecutor
from urllib.parse import urlencode

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from ucde.app import interrupts, names
from ucde.app.config_source import JobSource
from ucde.app.escape import OPEN, Escape
from ucde.app.jobs import JOBS, job_named
from ucde.errors import InputError, SolveError, UcdeError, suggestion

SWEEP_FLAGS = ("-m", "--multirun")
PLUGINS = ("joblib", "submitit_local", "submitit_slurm", "optuna")
VALUE_FLAGS = ("--cfg", "-c", "--package", "-p", "--info", "-i")

names.accept_any_name()  # on import, since a launcher's worker reads its overrides before it calls `task`


def launch(name: str, words: list[str]) -> None:
    class SearchPath(SearchPathPlugin):
        def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
            search_path.prepend("ucde", f"ucde://{name}?{urlencode(_first_choices(words))}")

    Plugins.instance().register(JobSource)
    Plugins.instance().register(SearchPath)
    OmegaConf.register_new_resolver("token", _token, use_cache=True, replace=True)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors instead of printing them
    sys.argv = ["ucde", *_flags_last(words)]
    try:
        _run_hydra(name)
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explained(error, name, words)) from None
    except BrokenExecutor:
        raise SolveError("a worker was killed, perhaps for lack of memory; `ucde resume` runs the rest") from None
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        library = frame.f_globals["__name__"].split(".")[0]
        if library not in ("hydra", "hydra_plugins", "optuna", "submitit"):
            raise
        raise UcdeError(f"{library}: {_one_line(str(error))[:500] or type(error).__name__}") from None


def _run_hydra(name: str) -> None:
    with OPEN:
        try:
            hydra.main(config_path=None, config_name=name, version_base="1.3")(task)()
        except Escape as escape:
            cause = escape.__cause__
        else:
            return
        assert cause is not None
        raise cause


def task(config: DictConfig) -> float | None:
    """One run, in this process or in a launcher's. A sweeper minimises what it returns."""
    interrupts.watch()
    from ucde.app.run import run

    try:
        return run(config, HydraConfig.get())
    except Exception as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise
        raise Escape from error


def complete(words: list[str]) -> None:
    """Hydra's shell completion calls `ucde -sc query=bash`, with the typed line in the environment."""
    program, command, *rest = [*os.environ.get("COMP_LINE", "ucde train ").split(" ", 2), "", ""][:3]
    if command in JOBS:
        os.environ["COMP_LINE"] = f"{program} {rest[0]}"
        launch(command, words)
    else:
        print(*(name for name in JOBS if name.startswith(command)))


def _token() -> str:
    """Keeps apart the folders of runs that start in the same second."""
    return secrets.token_hex(3)


def _first_choices(words: list[str]) -> dict[str, str]:
    """Hydra first applies a sweep's fixed keys to the default of each swept group, which may lack them.

    So for `method=bbb,nlm method.noise=0.1` the default becomes bbb.
    """
    matches = (re.match(r"(\w+)=(?:choice\()?([\w.-]+),", word) for word in words)
    return {match[1]: match[2] for match in matches if match}


def _flags_last(words: list[str]) -> list[str]:
    """Hydra's parser wants the overrides in one stretch."""
    if any(word in SWEEP_FLAGS for word in words) and any(word.split("=")[0] in VALUE_FLAGS for word in words):
        raise InputError("--cfg and --info show one run; leave out -m and give one value for each key")
    is_override = {word: "=" in word and not word.startswith("-") for word in words}
    return sorted(words, key=lambda word: not is_override[word])


def _explained(error: Exception, name: str, words: list[str]) -> str:
    cause = error.__cause__ or error
    if isinstance(cause, UcdeError):
        return str(cause)
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read `{error.override}`; write KEY=VALUE, and quote twice any text that holds brackets or one of "
            """' ~ # & ^ < > ; as in "ode.conditions=[\\"u'(0) = 2\\"]\""""
        )
    if isinstance(error, MissingConfigException) and str(error.missing_cfg_file).endswith(PLUGINS):
        return f"{error.missing_cfg_file} is not installed; install ucde with its `sweeps` extra"
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and isinstance(cause.parent_node, DictConfig):
        return _unknown_key(cause, name, words)
    text = str(error).split("Config search path")[0] or str(cause)
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}; add -m to sweep over the values, or put a list in [brackets]"
    return _one_line(text)


def _one_line(text: str) -> str:
    return " ".join(text.split("\n    full_key")[0].split())


def _unknown_key(error: OmegaConfBaseException, name: str, words: list[str]) -> str:
    key, groups = str(error.full_key), job_named(name).problem_groups
    known = [str(sibling) for sibling in error.parent_node if sibling != "hydra"]  # type: ignore[attr-defined]
    remedy = suggestion(str(error.key), known)
    group = key.split(".")[0]
    if group not in groups:
        chosen = error.parent_node.get("name")  # type: ignore[attr-defined]
        return f"unknown setting {key!r} for {f'{group}={chosen}' if chosen else f'`ucde {name}`'}; {remedy}"
    if not known:
        return f"{key}: the problem was not chosen with {group}=NAME; start the key as the problem was chosen"
    typed = next((word for word in words if word.startswith(key)), f"{key}=...")
    return f"the problem file has no {key!r}; {remedy} (or add it with +{typed})"
