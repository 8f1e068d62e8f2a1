"""A user's names and text, in overrides, figures and the terminal."""

import shlex

import pandas as pd
import pytest
import yaml

import ucde
from ucde.errors import CONTROL

DECAY = "unknowns: [u]\ndomain: {t: [0, 2]}\nparameters: {ω: 1}\nequations: [u' = -ω*u]\nconditions: [u(0) = 3]\n"


@pytest.mark.parametrize("name", ["2024", "1e3", "1.50", "true", "modèle", "衰变"])
def test_any_name_can_be_chosen_and_overridden(project, name):
    project.write(f"conf/ode/{name}.yaml", DECAY)
    words = (f"ode={name}", "ode.parameters.ω=2.5", "+ode.data.file=données.csv", "--cfg", "job")
    problem = yaml.safe_load(project.fork("solve", *words).stdout)["ode"]
    assert (problem["parameters"], problem["data"]) == ({"ω": 2.5}, {"file": "données.csv"})


def test_odd_names_are_swept_and_drawn(project, proxy):
    names = ["2024", r"cost$_^$", "modèle"]
    for name in names:
        project.write(f"conf/ode/{name}.yaml", DECAY)
    ucde.solve("exp_decay")  # loaded once for all copies
    words = ("ode=2024,'cost$_^$',modèle", "ode.parameters.ω=2", "figures=[]", "hydra.sweep.dir=été")
    project.fork("solve", "-m", *words)
    assert list(pd.read_csv(project.path / "été/report/runs.csv", dtype=str)["problem"]) == names
    assert project.read("été/0/run.json")["parameters"]["ode.parameters.ω"] == "2"
    assert project.fork("report", "été/1").stderr == ""
    assert len(list(project.path.glob("outputs/report/bands_*.png"))) == 1


def test_the_advice_for_an_unreadable_override_works(project):
    advice = project.fork("solve", "ode=exp_decay", "ode.conditions=[u(0)=2]", status=1).stderr
    (example,) = shlex.split(advice.split("as in ")[1])
    config = yaml.safe_load(project.fork("solve", "ode=exp_decay", example, "--cfg", "job").stdout)
    assert config["ode"]["conditions"] == ["u'(0) = 2"]


@pytest.mark.parametrize(
    ("command", "group", "text"),
    [
        ("solve", "ode", DECAY.replace("[u' = -ω*u]", r"""["u' = \e]0;title\a -u \x9b"]""")),
        ("solve", "ode", DECAY + r'data: {file: "\e[2J.csv"}'.replace("{", "{noise: 1, ")),
        ("integrate", "integral", 'domain: {x: [0, 1]}\nintegrand: "x \\x1c + 1"'),
    ],
    ids=["in an equation", "in a file's name", "in what is echoed"],
)
def test_control_characters_from_a_file_are_shown_and_not_obeyed(project, proxy, command, group, text):
    project.write(f"conf/{group}/mine.yaml", text.replace("{ω: 1}", "{ω: {mean: 1, std: 1}}"))
    done = project.fork(command, f"{group}=mine", "figures=[]", status=int(group == "ode"))
    assert r"\x1" in done.stdout + done.stderr and not CONTROL.search(done.stdout + done.stderr)
