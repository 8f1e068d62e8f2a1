"""Any name in an override: `ode.parameters.ω=2`, `ode.data.file=données.csv`, `ode=2024`.

Hydra's grammar takes only ASCII outside quotes, and reads a name such as 2024 as a number. Its lexer classifies one
copy of the text and cuts the tokens from another, so it is given plain letters to classify.
"""

import re
from importlib.resources import files

from antlr4 import InputStream
from hydra.core.override_parser import overrides_parser

LETTER = "z"  # in no keyword, and in no number
GROUPS = {folder.name for folder in files("ucde.conf").iterdir() if folder.is_dir()}
SYNTAX_OR_NAME = re.compile(r"(?P<syntax>\bnull\b|\brange\(.*?\)|\w+[(=])|\w+")


class _Override(InputStream):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.data = list(map(ord, _as_classified(text)))


def _as_classified(text: str) -> str:
    key, equals, value = re.sub(r"[^\x00-\x7f]", LETTER, text).partition("=")
    if key.lstrip("+~") in GROUPS and not value.startswith("{"):
        value = SYNTAX_OR_NAME.sub(lambda match: match["syntax"] or LETTER * len(match[0]), value)
    return key + equals + value


def accept_any_name() -> None:
    overrides_parser.InputStream = _Override
