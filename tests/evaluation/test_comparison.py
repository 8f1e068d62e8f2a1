from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ucde.app.report import present
from ucde.errors import InputError
from ucde.evaluation.comparison import Comparison, Run


def run(crps, status="finished", **parameters):
    metrics = {"train/crps": crps} if status == "finished" else {}
    return Run("run", Path("nowhere"), status, None, {"job": "train", "problem": "a", **parameters}, metrics)


def test_seeds_are_averaged_and_the_best_setting_comes_first():
    runs = [
        run(crps, method=method, seed=str(crps)) for method, crps in (("bbb", 4), ("bbb", 6), ("nlm", 1), ("nlm", 3))
    ]
    summary = Comparison([run(np.inf, method="der"), *runs, run(0, "failed", method="nlm")]).summary
    assert summary[["method", "runs", "train/crps"]].values.tolist() == [
        ["nlm", 2, 2],
        ["bbb", 2, 5],
        ["der", 1, np.inf],
    ]
    assert summary["train/crps std"][:2].tolist() == pytest.approx([2**0.5] * 2)


def test_a_key_that_differs_only_with_the_method_is_not_varied():
    runs = [run(1, method="bbb", steps="9", tolerance="1"), run(1, method="nlm", tolerance="1")]
    assert Comparison(runs).varied == ["method"]
    assert Comparison([*runs, run(1, method="nlm", tolerance="2")]).varied == ["method", "tolerance"]


def test_an_unknown_objective_lists_the_metrics():
    with pytest.raises(InputError, match="train/crps"):
        Comparison([run(1)], "crsp")


def test_a_users_text_stays_text_in_every_form_of_the_report(tmp_path, capsys):
    present([run(1, note="=1+1"), run(2, note="[red]a|<b>"), run(3, note="-0.5")], tmp_path, None, [], False)
    assert "[red]a|<b>" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "summary.csv")["note"].tolist() == ["'=1+1", "[red]a|<b>", "-0.5"]
    assert r"\[red\]a\|\<b\>" in (tmp_path / "summary.md").read_text()
