"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import ucde
from ucde.problems.build import build_problem
from ucde.problems.files import read_problem_file

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        exec(block, {"__name__": "__main__"})


@pytest.mark.parametrize("page", [page for page in PAGES if any("unknowns:" in b for b in blocks(page, "yaml"))])
def test_equation_examples_are_understood(page, tmp_path):
    for block in (block for block in blocks(page, "yaml") if "unknowns:" in block):
        (tmp_path / "example.yaml").write_text(block)
        assert build_problem(read_problem_file(tmp_path / "example.yaml")).equations


def test_the_readmes_equation_meets_the_tolerance(tmp_path):
    (tmp_path / "pendulum.yaml").write_text(blocks("README.md", "yaml")[0])
    assert ucde.train(tmp_path / "pendulum.yaml").report.metrics["stage1/estimated_error"] <= 1e-6


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", PAGES[page].read_text())
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
