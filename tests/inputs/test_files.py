"""Files of measurements, as people have them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ucde
from ucde.inputs.study import read_study
from ucde.problems.build import build_problem

MODEL = {
    "unknowns": ["A"],
    "domain": {"t": [0, 10]},
    "parameters": {"Dose": 4, "k": {"mean": 0.3, "std": 0.1}, "V": {"mean": 2, "std": 0.2}, "start": "2*Dose"},
    "definitions": {"C": "A/V"},
    "equations": ["A' = -k*A"],
    "conditions": ["A(0) = start"],
}
SHEET = """Trial 7;;;;;
Subject;Dose;Time;conc;sd;Remarks
;mg;h;mg/L;mg/L;
b;5,5;1;2,5;0,2;"late; repeated"
b;;2;< 0,1;0,3;
a;3;1;>9;0,1;
a;3;4;NA;;broke
a;3;5;1,25;0,4;
c;1;1;7;0,1;
;;Source: the ward's book;;;
"""
COLUMNS = {"t": "Time", "C": "conc", "Dose": "Dose"}


@pytest.fixture
def read(tmp_path):
    def study(text, **data):
        (tmp_path / "levels.csv").write_text(text, encoding="utf-8")
        return read_study(build_problem({**MODEL, "data": {"file": tmp_path / "levels.csv", "noise": 0.1, **data}}))

    return study


def test_a_spreadsheet_with_units_remarks_limits_and_subjects(read):
    study = read(SHEET, columns=COLUMNS, rows={"Subject": ["a", "b"]}, by="Subject", each="k", noise={"column": "sd"})
    found = study.measurements
    assert found.points[found.rows, 0].tolist() == [1, 2, 1, 5]
    assert found.values.tolist() == [2.5, 0.1, 9, 1.25] and found.sides.tolist() == [0, -1, 1, 0]
    assert found.deviations.tolist() == [0.2, 0.3, 0.1, 0.4] and found.experiments.tolist() == [0, 0, 1, 1]
    assert {label: own.parameters["start"] for label, own in study.experiments.items()} == {"b": 11, "a": 6}
    assert list(study.priors) == ["k[b]", "k[a]", "V"] and study.columns.tolist() == [[0, 2], [1, 2]]


def test_a_column_of_remarks_needs_no_mention(read):
    assert read("t,C,note\n1,2.5,ok\n2,1.5,\n3,1,see 2\n").measurements.values.tolist() == [2.5, 1.5, 1]


def test_dates_count_from_the_origin_in_a_file_and_in_a_frame(read):
    dates = {"origin": "2024-02-27", "unit": "day"}
    frame = pd.DataFrame({"C": [3.0, 2.0]}, pd.DatetimeIndex(["2024-02-28", "2024-03-01 12:00"], name="t"))
    given = read_study(build_problem({**MODEL, "data": {"file": frame, "dates": dates, "noise": 0.1}}))
    written = read("t,C\n28 Feb 2024 00:00,3\n01 Mar 2024 12:00,2\n", dates=dates)
    assert given.measurements.points.ravel().tolist() == written.measurements.points.ravel().tolist() == [1, 3.5]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 3), st.floats(0, 10), st.floats(-1e6, 1e6), st.booleans()), min_size=1))
def test_every_row_of_a_frame_keeps_its_subject_time_value_and_limit(rows):
    cells = [(subject, t, "<" * is_below + repr(value)) for subject, t, value, is_below in rows]
    data = {"file": pd.DataFrame(cells, columns=["id", "t", "C"]), "by": "id", "noise": 1}
    study = read_study(build_problem({**MODEL, "data": data}))
    found, labels = study.measurements, np.array(list(study.experiments), int)
    assert list(zip(labels[found.experiments], found.points[found.rows, 0], found.values, found.sides < 0)) == rows


@pytest.mark.parametrize(
    ("text", "data", "cause"),
    [
        ("t,C,weight\n1,2,70\n", {}, "'weight' matches no name.*`columns"),
        ("t,C\n1,2\n", {"columns": {"Time": "t"}}, "our name: the file's heading"),
        ("t,C\n1,2\n", {"columns": {"C": "conc"}}, "no column 'conc'"),
        ("t,C\n1,BLQ\n", {}, "line 2: the cell for 'C' holds 'BLQ'"),
        ("t,C\n1,2\n2,<\n", {}, "line 3: the cell for 'C' holds '<'"),
        ("t,C\n1,2\n2,0\n", {"noise": "lognormal"}, "line 3 has C = 0, which log-normal"),
        ("t,C\n1,2.5\n", {"noise": {"C": "poisson"}}, "line 2 has C = 2.5, which is not a count"),
        ("t,C,sd\n1,2,\n", {"noise": {"column": "sd"}}, "line 2 .* no positive deviation"),
        ("t,C,id\n1,2,7\n", {"rows": {"id": 8}}, "no row has id = '8'"),
        ("t,C,id\n1,2,7\n2,1,\n", {"by": "id"}, "line 3: the cell for 'id' is empty"),
        ("t,C,Dose\n1,2,7\n2,1,8\n", {}, "lines 2 and 3 give Dose different values"),
        ("t,C\n1,2\n", {"each": ["k"]}, "add `by`"),
        ("t,C,id\n1,2,7\n", {"by": "id", "each": ["Dose"]}, "'Dose' is no uncertain parameter"),
        ("t,C\n1,2\n", {"noise": {"C": {"distribution": "poisson", "std": 1}}}, "unknown key 'std'"),
    ],
)
def test_what_cannot_be_read_is_refused_by_its_cause(read, text, data, cause):
    with pytest.raises(ucde.InputError, match=cause):
        read(text, **data)
