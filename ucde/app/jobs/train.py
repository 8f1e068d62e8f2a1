"""`ucde train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ucde.app.folders import OUTPUTS
from ucde.app.jobs.equation import EquationJob
from ucde.app.jobs.job import Source
from ucde.report import Observer
from ucde.settings.train import TrainSettings

if TYPE_CHECKING:
    from ucde.posterior import Posterior


class Train(EquationJob):
    settings = TrainSettings
    setting_groups = ("method", "network", "transform", "optimizer", "callbacks")

    def posterior(self, source: Source, settings: dict[str, Any], observer: Observer, home: Path) -> "Posterior":
        from ucde.api.train import train

        return train(source, observer=observer, cache=OUTPUTS / ".first_stages", folder=home, **settings)


JOB = Train()
