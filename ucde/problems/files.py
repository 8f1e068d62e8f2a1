"""Finding problem files and reading them as plain data."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ucde.errors import InputError, suggestion

MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 8
SUFFIXES = (".yml", ".yaml")
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
OUTLINE = re.compile(r"\bpolygon\(\s*[\"']?([^(),\"']+\.(?i:csv|tsv|txt))[\"']?\s*\)")  # a polygon in a file


def problem_files(group: str) -> dict[str, Path]:
    """The problems of a group by name. The user's files win over the built-ins."""
    folders = (Path(str(files("ucde.conf"))) / group, Path.cwd() / "conf" / group)
    return {path.stem: path for folder in folders for suffix in SUFFIXES for path in sorted(folder.glob(f"*{suffix}"))}


def find_source(problem: Any, groups: Sequence[str] = ("ode", "pde")) -> dict[str, Any]:
    """The plain data of a problem that is given as a dict, a file or a name."""
    if isinstance(problem, Mapping):
        return dict(problem)
    if not isinstance(problem, str | os.PathLike):
        raise InputError(f"a problem is a file, a built-in's name or a dict, not {type(problem).__name__}")
    known = {name: path for group in reversed(groups) for name, path in problem_files(group).items()}
    if problem in known:
        return read_problem_file(known[str(problem)])
    if Path(problem).suffix or Path(problem).is_file():
        return read_problem_file(Path(problem))
    raise InputError(f"no problem is named {str(problem)!r}; {suggestion(problem, sorted(known))}")


def read_problem_file(path: Path) -> dict[str, Any]:
    """Mappings, lists, numbers and text, and nothing else: `on`, `no` and `N` stay names, and no tag is honoured."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"the file is too large; the limit is {MAX_FILE_BYTES:,} bytes")
        # YAML refuses tabs that mean nothing, and takes a no-break space for part of a name.
        text = re.sub(rb"(?<![ \t])[ \t]++(?=#|\r?$)", b" ", path.read_bytes(), flags=re.MULTILINE).replace(
            b"\xc2\xa0", b" "
        )
        _check_structure(text)
        source = _plain(yaml.compose(text, yaml.BaseLoader))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        remedy = "keep to one document, indent with spaces, and put double quotes around text that holds `: ` or `#`"
        raise InputError(f"{path}, line {line}: {error.problem}; {remedy}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not readable as text; save it as UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(source, dict):
        raise InputError(f"{path}: expected `key: value` lines, such as `domain: {{t: [0, 1]}}`")
    return source


def _check_structure(text: bytes) -> None:
    depth = aliases = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > MAX_NESTING:
            raise InputError(f"nested too deeply; the limit is {MAX_NESTING} levels")
    if aliases and (root := yaml.compose(text, yaml.BaseLoader)):
        _check_expansion(root)


def _check_expansion(root: yaml.Node) -> None:
    """Aliases can make a short file endless."""
    level, size = [root], 0
    for _ in range(MAX_NESTING + 1):
        size += sum(len(node.value) for node in level)
        if size > MAX_FILE_BYTES:
            break
        collections = [node for node in level if isinstance(node, yaml.CollectionNode)]
        level = [item[1] if isinstance(item, tuple) else item for node in collections for item in node.value]
    if level:
        raise InputError("its aliases (*name) expand to something too large; write the values out")


def _plain(node: yaml.Node | None) -> Any:
    if node is None:
        return None
    line = node.start_mark.line + 1
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise InputError(f"line {line}: a key must be a name")
            if key.value in mapping:
                raise InputError(f"line {key.start_mark.line + 1}: {key.value!r} is given twice; keep one")
            mapping[key.value] = _plain(value)
        return mapping
    if "${" in node.value:
        raise InputError(f"line {line}: `${{...}}` has no meaning in a problem file; use a parameter's name")
    if re.fullmatch(r"[-+]?\d{1,15}", node.value):
        return int(node.value)
    if re.fullmatch(rf"[-+]?{NUMBER}", node.value):
        return float(node.value)
    return None if node.value in ("", "~", "null") else node.value
