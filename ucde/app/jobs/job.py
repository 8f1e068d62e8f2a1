"""What a job provides. Its module stays light: numerical libraries are imported inside the methods."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ucde.report import Observer
from ucde.settings.base import Settings

if TYPE_CHECKING:
    from ucde.app.outcome import Outcome

Source = dict[str, Any]  # a problem file's plain data


class Job(ABC):
    settings: ClassVar[type[Settings]]
    problem_groups: ClassVar[tuple[str, ...]]  # the folders of conf/ that hold its problem files
    setting_groups: ClassVar[tuple[str, ...]] = ()  # settings that are chosen by name, from conf/SETTING/

    @abstractmethod
    def describe(self, source: Source) -> list[str]:
        """What was understood of the problem. A bad one is refused here, before a folder is made."""

    @abstractmethod
    def compute(self, source: Source, settings: dict[str, Any], observer: Observer, folder: Path) -> Any:
        """Do the work and save what must not be lost. The result has a `report`."""

    def sketch(self, source: Source, error: BaseException, outcome: "Outcome") -> None:  # noqa: B027
        """Add the figures that need no result, for a run that has failed."""

    @abstractmethod
    def assess(self, result: Any, source: Source, outcome: "Outcome") -> None:
        """Add scores, tables and figures. A failure here costs only what had not yet been added."""
