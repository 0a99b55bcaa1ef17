"""Data-preparation errors raise an exception or issue a warning."""

import io

import numpy as np
import pandas as pd
import pytest

import spatialnp_py as sp
from spatialnp_py import compat
from spatialnp_py._input.tables import read_sample

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*R's test")


@pytest.fixture
def frame(X):
    return pd.DataFrame(X, columns=[*"abc"]).assign(month=np.tile([5, 6, 7], 14))


@pytest.mark.parametrize(
    "call",
    [
        lambda data: sp.location_test(data, groups=data.month),
        lambda data: sp.location_test(data, groups=data.month.tolist()),
        lambda data: sp.location_test(data, groups=data.month.astype(str)),
        lambda data: sp.location_test(data.to_numpy(), groups=data.to_numpy()[:, 3]),
        lambda data: sp.location_test(data, groups=data.month, blocks=data.index // 3),
        lambda data: sp.location_test(data, groups=data.index // 3, blocks=data.month),
        lambda data: sp.posthoc_test(data, groups=data.month),
        lambda data: sp.location_estimate(data, groups=data.month, pair=(5, 6)),
    ],
)
def test_label_column_among_the_measurements_raises(frame, call):
    with pytest.raises(ValueError, match=r"is also column ('month'|3) of X"):
        call(frame)


def test_groups_derived_from_a_measurement_are_accepted(frame):
    assert sp.location_test(frame[[*"abc"]], groups=frame.a > 0).df == 3
    assert sp.location_test(frame, groups=frame.month.astype(str).tolist()).df == 8
    assert sp.location_test(frame.month, groups=frame.month).df == 2


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("a;b\n1;2\n3;4\n5;7", "sep=';'"),
        ("a\tb\n1\t2\n3\t4\n5\t7", "sep=';'"),
        ("a;b\n1;2,5\n3;4,25\n5;7,1", "sep=';'"),
        ("a;b\n1,5;2,5\n3,1;4,25\n5,2;7,1", "sep=';'"),
        ('a,b\n1,"1,200.5"\n2,"1,310.25"', "thousands=','"),
        ("a,b,\n1,2,\n3,4,\n5,7,", "'Unnamed: 2'.*Drop empty columns"),
        ("state,a\nIowa,1\nOhio,2\nUtah,4", "index_col=0"),
    ],
)
def test_error_for_misparsed_csv_suggests_the_read_option(text, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        sp.location_test(pd.read_csv(io.StringIO(text)))


def test_error_names_all_nan_columns_from_misaligned_subtraction(frame):
    with pytest.raises(
        ValueError, match=r"missing \(NaN\) in column 'a' of X, column 'b'"
    ):
        sp.location_test(frame[["a"]] - frame[["b"]], nan_policy="omit")


def test_subject_column_warns_unless_passed_as_blocks(frame):
    long_frame = frame.assign(subject=frame.index // 3)
    with pytest.warns(UserWarning, match=r"'subject' of X seems to identify.*blocks"):
        sp.location_test(long_frame, groups="month")
    assert sp.location_test(long_frame, groups="month", blocks="subject").df == 6


@pytest.mark.parametrize(
    ("label", "values"),
    [
        *[
            (label, np.arange(101, 185, 2))
            for label in ["id", "Unnamed: 0", "", "subjectID", "no.", "X", "...1"]
        ],
        ("X", np.roll(np.arange(1, 43), 9)),
        ("__index_level_0__", np.roll(np.arange(42), 9)),
        ("level_0", np.roll(np.arange(42), 9)),
        ("id", [np.nan, *range(41)]),
        ("nummer", np.arange(1, 43)),
    ],
)
def test_identifier_column_warns_once(frame, label, values):
    frame.insert(0, label, values)
    with pytest.warns(UserWarning, match="identify rows") as caught:
        sp.location_test(frame, groups="month", nan_policy="omit")
    assert [repr(label) in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("label", ["acid", "case", "mass_index", "index", "X"])
def test_measurement_with_identifier_like_name_does_not_warn(frame, label):
    frame[label] = np.arange(42) % 5
    assert sp.sphericity_test(frame).n_samples == 42


def test_compat_skips_data_checks(frame):
    labels = ["ctl ", *["ctl", "trt"] * 20, "trt"]
    result = compat.sr_loc_test(frame.assign(id=range(42)), g=labels)
    assert result.parameter == 10


def test_distance_matrix_warns(X):
    distances = pd.DataFrame(np.linalg.norm(X[:, None] - X, axis=-1))
    with pytest.warns(UserWarning, match="matrix of distances.*42 variables"):
        sp.SphericalPCA(2).fit(distances)


@pytest.mark.parametrize(
    ("common_label", "variant_label"),
    [("ctl", "ctl "), ("ctl", "\xa0ctl"), ("t\xe9moin", "te\u0301moin"), (1, "1")],
)
def test_visually_identical_labels_raise(X, common_label, variant_label):
    labels = [variant_label, "trt", *[common_label, "trt"] * 20]
    for groups in (labels, {"a": labels, "b": [0, *[1] * 41]}):
        with pytest.raises(ValueError, match="look alike") as caught:
            sp.location_test(X, groups=groups)
        assert ascii(common_label) in str(caught.value)
        assert ascii(variant_label) in str(caught.value)


def test_labels_that_differ_only_in_case_warn(X):
    with pytest.warns(UserWarning, match="both 'AA' and 'Aa'"):
        assert sp.location_test(X, groups=["AA", "Aa", "aa"] * 14).df == 6


@pytest.mark.parametrize(
    "variant_label", ["Ctl", "ctl.", "ｃｔｌ", "**ctl**", "ctl (moved)", "ctrl"]
)
def test_single_misspelled_label_warns(X, variant_label):
    with pytest.warns(UserWarning, match="taken as two groups"):
        sp.location_test(X, groups=[variant_label, "trt", *["ctl", "trt"] * 20])


def test_stringified_nan_label_warns(X):
    with pytest.warns(UserWarning, match="the text 'nan'"):
        sp.location_test(X, groups=np.array(["u", "v", np.nan] * 14))


def test_labels_that_differ_in_sign_or_decimal_point_do_not_warn(X):
    assert (
        sp.location_test(X, groups=["A+", "A-", "<5", ">5", "1.5", "15"] * 7).df == 15
    )


def test_totals_row_warns(frame):
    table = frame.abs()
    table.loc["Total"] = table.sum()
    with pytest.warns(UserWarning, match="last row of X is the sum"):
        sp.spatial_location(table)
    with pytest.warns(UserWarning, match="last row of data is the sum"):
        sp.SpatialRegression.from_formula("a ~ b", table, score_type="identity")


@pytest.mark.parametrize(
    ("text", "advice"),
    [("a;g\n1;u\n2;v", "sep=';'"), ("Report,,\na,b,g\n1,2,u", "skiprows")],
)
def test_missing_column_error_suggests_the_read_option(text, advice):
    with pytest.raises(ValueError, match=f"no column named 'g'.*{advice}"):
        sp.location_test(pd.read_csv(io.StringIO(text)), groups="g")


@pytest.mark.parametrize(
    "entry", ["\u22121.5", "(1.5)", "1.5-", "$1.5", "15%", "1 500"]
)
def test_a_formatted_number_is_not_called_a_missing_value(entry):
    frame = pd.read_csv(io.StringIO(f"u,v\n{entry},2\n3,1\n2,5\n"))
    with pytest.raises(TypeError, match="Rewrite such entries as plain numbers"):
        sp.location_test(frame)


@pytest.mark.parametrize("first_line", ["5.1,3.5,1.4", "5,3,1", "3.5,3.5,2"])
def test_a_file_without_a_header_warns(first_line):
    lines = f"{first_line}\n4.5,3.0,1.2\n6.7,3.9,2.5\n5.0,2.6,1.9\n5.4,3.1,1.1\n"
    with pytest.warns(UserWarning, match="header=None"):
        read_sample(pd.read_csv(io.StringIO(lines)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", ["0,1,2", "2,4,6", "400.5,410,433", "0.5,1.5,u"])
def test_numeric_column_names_do_not_warn(names):
    lines = f"{names}\n4.5,3.0,1.2\n0.7,3.9,2.5\n5.0,0.6,1.9\n5.4,3.1,6.1\n"
    assert read_sample(pd.read_csv(io.StringIO(lines))).n == 4
