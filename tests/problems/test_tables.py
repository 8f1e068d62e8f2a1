import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ucde.errors import InputError
from ucde.problems.tables import read_table


def read(folder, text, **columns):
    (folder / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(folder / "table.csv", **columns)


@pytest.mark.parametrize(
    "text",
    [
        "t,u\n0.5,-1234.5\n2,3e-7\n",
        "\ufefft,u\r\n0.5,-1234.5\r\n2,3E-07\r\n,\r\n\r\n",
        "sep=;\nt;u\n0,5;-1.234,5\n2;3e-7\n",
        "t;u;\n0,5;−1\u00a0234,5;\n2;3,0e-7;\n",
        "t\tu\n0.5\t-1234.5\n2\t3e-7",
        "t   u\n0.5 -1234.5\n2   3e-7\n",
        'Cooling of u, second try\n\n# bench 2\n"T [s]", "u (K)"\n0.5,"-1,234.5"\n\n2,3e-7\n',
        ",u,t\n0,-1234.5,0.5\n1,3e-7,2\n",
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(tmp_path, text):
    assert read(tmp_path, text, required=["t"], optional=["u"]).to_numpy().tolist() == [[0.5, -1234.5], [2, 3e-7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("t,u\n", "no rows"),
        ("0,1\n2,3\n", "no header line names t"),
        ("t,u,t\n1,2,3\n", "'t' occurs twice"),
        ("t,v\n1,2\n", "'v' matches no name"),
        ("t\n0,5\n", "line 2 has more cells"),
        ("t,u\n1,2\n,3\n", "line 3: the cell for 't' is empty"),
        ("t,u\n1,#DIV/0!\n", "line 2: .*#DIV/0!"),
        ("t\n1\n#REF!\n", "line 3: .*#REF!"),
        ("t,u\n1,inf\n", "not a finite number"),
        ("t;u\n1;1.234\n", "decimal or a number of thousands"),
        ('t,u\n1,"1,234"\n', "decimal or a number of thousands"),
        ("t;u\n0,5;1.5\n", "others mark decimals"),
        ("t,u\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, required=["t"], optional=["u"])


def test_measurements_may_have_gaps(tmp_path):
    table = read(tmp_path, "t,v,u\n0,,1\n1,N/A,2\n2,5\n", required=["t"], optional=["u", "v", "w"])
    np.testing.assert_array_equal(table, [[0, 1, np.nan], [1, 2, np.nan], [2, np.nan, 5]])


def test_a_heading_that_names_something_else_is_not_taken_for_its_other_case(tmp_path):
    with pytest.raises(InputError, match="no header line names t"):
        read(tmp_path, "T\n300\n", required=["t"], ignore_others=True, unread=["T"])


def test_without_names_every_column_is_read(tmp_path):
    assert read(tmp_path, "My points\nx;y\n1,5;2\n").to_dict("list") == {"x": [1.5], "y": [2]}


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5), st.sampled_from([",.", ";,"])
)
def test_every_digit_survives(tmp_path_factory, values, marks):
    rows = "".join(f"{value:.17e}{marks[0]}0\n".replace(".", marks[1]) for value in values)
    table = read(tmp_path_factory.getbasetemp(), f"t{marks[0]}u\n{rows}", required=["t", "u"])
    assert table["t"].tolist() == values
