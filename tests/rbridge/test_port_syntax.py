"""Names, comments and data files of a ported script. These tests need no R."""

import ast
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from rbridge._port.syntax import NameAllocator, format_comment, format_literal
from rbridge._port.tables import READER_SOURCE, Table

SPECIAL_STRINGS = ["NA", "", " ", "001", "TRUE", 'a,"b"\nc', "it's \\", "x\ry\u2028é"]
FLOATS = np.array([0.1 + 0.2, 1 / 3, 5e-324, 1e308, -np.inf, np.nan, 3, 2.0**60])


@pytest.mark.parametrize(
    "value",
    [
        FLOATS,
        FLOATS.reshape(4, 2),
        np.array([True, False]),
        np.array(SPECIAL_STRINGS, dtype=object),
        pd.array([1, None], dtype="Int64"),
        pd.Categorical(
            ["10", None, "NA", "2"], ["2", "unused", "NA", "10"], ordered=True
        ),
        pd.DataFrame({"row": FLOATS, "text": SPECIAL_STRINGS}, index=SPECIAL_STRINGS),
        pd.DataFrame([[1.5, 2, 3]], index=[7], columns=["a", "a", ""]),
        pd.DataFrame({"day": pd.to_datetime(["2020-02-29", None]), "n": [1, 2]}),
        pd.DataFrame(np.eye(2), index=["1", "2"]),
    ],
)
def test_value_survives_its_csv_file(value, tmp_path):
    table = Table.from_value(value)
    (tmp_path / "x.csv").write_text(table.format_csv(), "utf-8", newline="\n")
    namespace = {"pd": pd, "defaultdict": defaultdict, "DATA_DIRECTORY": tmp_path}
    exec(READER_SOURCE + table.format_assignment("x", "x"), namespace)
    actual = namespace["x"]
    assert type(actual) is type(value)
    pd.testing.assert_frame_equal(
        pd.DataFrame(actual), pd.DataFrame(value), check_exact=True
    )


@pytest.mark.parametrize("text", SPECIAL_STRINGS)
def test_strings_are_never_code(text):
    assert ast.literal_eval(format_literal(text)) == text
    assert ast.parse("\n".join(format_comment(text))).body == []


def test_names_are_valid_and_distinct_and_r_names_have_priority():
    names = NameAllocator(["my.x", "my_x", "X", "X_2", "lambda", "np"])
    r_codes = ["my.x", "my_x", "1 + 1", "X", "X", "X_2", "lambda", "np", "d$g"]
    assert [names.allocate_name(code, "X") for code in r_codes] == [
        *("my_x_2", "my_x", "X_3", "X", "X_4", "X_2", "lambda_", "np_", "d_g")
    ]
