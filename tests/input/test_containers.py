"""At every entry point, each container type gives the same result as an ndarray."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import spatialnp_py as sp
from spatialnp_py import compat
from spatialnp_py._input.containers import list_labels, read_table
from spatialnp_py._input.group_labels import split_label_columns
from spatialnp_py._input.tables import read_numeric_table
from tests.entries import ENTRIES, flatten_result, get_omit_option
from tests.naive import assert_close

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*R's test", "ignore::spatialnp_py.CloseKurtosesWarning"
)
COLUMN_NAMES = ["a", "b", "c"]
SUBJECTS = np.arange(101, 143)


@pytest.fixture
def integer_values(X):
    """Values that every numeric dtype represents exactly."""
    return np.round(np.clip(X * 15, -127, 127))


def copy_as_read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def build_column_dict(values):
    return dict(zip(COLUMN_NAMES, values.T, strict=True))


def build_containers(values):
    frame = pd.DataFrame(values, columns=COLUMN_NAMES)
    return {
        "lists": values.tolist(),
        "int8": values.astype(np.int8),
        "float32": values.astype(np.float32),
        "big-endian": values.astype(">f8"),
        "objects": values.astype(object),
        "Fortran": np.asfortranarray(values),
        "strided": np.repeat(values, 2, axis=1)[::-1, ::2][::-1],
        "read-only": copy_as_read_only(values),
        "masked": np.ma.masked_array(values),
        "pandas": frame,
        "records": frame.to_dict("records"),
        "nullable": frame.astype({"a": "Int64", "b": "Float32"}),
        "Arrow columns": frame.astype("int64[pyarrow]"),
        "polars": pl.DataFrame(build_column_dict(values)).cast({"a": pl.Int16}),
        "Arrow table": pa.table(build_column_dict(values)),
    }


@pytest.mark.parametrize("name", ENTRIES)
def test_every_container_gives_the_same_result(name, integer_values):
    expected = flatten_result(ENTRIES[name](integer_values))
    for container_name, data in build_containers(integer_values).items():
        actual = flatten_result(ENTRIES[name](data))
        np.testing.assert_allclose(actual, expected, 1e-6, 1e-9, err_msg=container_name)


@pytest.mark.parametrize("name", ENTRIES)
def test_every_missing_value_representation_drops_its_row(name, integer_values):
    incomplete = integer_values.copy()
    incomplete[-1, 1] = np.nan
    frame = pd.DataFrame(incomplete, columns=COLUMN_NAMES)
    expected = flatten_result(ENTRIES[name](integer_values[:-1]))
    for data in (
        incomplete,
        np.ma.masked_array(integer_values, np.isnan(incomplete)),
        list(np.ma.masked_array(integer_values, np.isnan(incomplete))),
        [*integer_values[:-1].tolist(), [1, None, 3]],
        frame.astype("Int64"),
        frame.astype("int64[pyarrow]"),
        pl.DataFrame(build_column_dict(incomplete), nan_to_null=True),
    ):
        assert_close(
            flatten_result(ENTRIES[name](data, **get_omit_option(name))), expected
        )


@pytest.mark.parametrize("name", ENTRIES)
def test_input_is_neither_modified_nor_shared_with_the_result(name, X):
    before = X.copy()
    result = ENTRIES[name](X)
    np.testing.assert_array_equal(X, before)
    expected = flatten_result(result).copy()
    X[:] = 0
    np.testing.assert_array_equal(flatten_result(result), expected)


@pytest.mark.parametrize("name", ENTRIES)
def test_iris_gives_finite_results(name, iris):
    assert np.isfinite(flatten_result(ENTRIES[name](iris.iloc[:, :4]))).all()


@pytest.mark.parametrize("name", ENTRIES)
def test_boolean_column_is_read_as_zeros_and_ones(name, X):
    frame = pd.DataFrame(X, columns=COLUMN_NAMES).assign(c=X[:, 2] > np.median(X[:, 2]))
    expected = flatten_result(ENTRIES[name](frame.astype(float)))
    for data in (frame, frame.astype({"c": "boolean"}), pl.from_pandas(frame)):
        assert_close(flatten_result(ENTRIES[name](data)), expected)


def test_other_arguments_are_not_modified(X):
    center = copy_as_read_only(np.ones(3))
    shape = copy_as_read_only(np.eye(3) + 1)
    weights = copy_as_read_only(np.arange(42.0))
    fit = sp.spatial_location(X, shape=shape, init=center, weights=weights)
    assert not np.shares_memory(fit.scatter, shape)
    fit = sp.huber_scatter(X, center=center, init=shape)
    assert not np.shares_memory(fit.location, center)
    assert center.tolist() == [1, 1, 1]
    assert shape[0].tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    "container_type", [list, tuple, pd.Series, pl.Series, pa.array]
)
def test_vector_is_read_as_one_column(container_type):
    assert sp.spatial_location(
        container_type([1, 2, 3, 10, 100])
    ).location.tolist() == [3]


def test_long_nullable_frames_are_read_like_short_ones(rng):
    values = rng.integers(0, 2, (600, 3)).astype(float)
    values[5] = np.nan
    types = {0: "Int64", 1: "boolean", 2: "double[pyarrow]"}
    fit = sp.huber_scatter(pd.DataFrame(values).astype(types), nan_policy="omit")
    assert_close(fit.scatter, sp.huber_scatter(values, nan_policy="omit").scatter)


LABELS = ["low", "mid", "top"] * 14
GROUPED_CALLS = {
    "location_test": lambda X, g, **options: sp.location_test(
        X, groups=g, rng=0, **options
    ),
    "posthoc_test": lambda X, g, **options: sp.posthoc_test(
        X, groups=g, rng=0, **options
    ),
    "location_estimate": lambda X, g, **options: sp.location_estimate(
        X, groups=g, pair=("low", "top"), **options
    ),
    "compat.sr_loc_test": lambda X, g, **options: compat.sr_loc_test(X, g=g, **options),
}


@pytest.mark.parametrize("name", GROUPED_CALLS)
def test_every_label_container_gives_the_same_result(name, X):
    expected = flatten_result(GROUPED_CALLS[name](X, LABELS))
    for labels in (
        np.array(LABELS),
        pd.Series(LABELS, dtype="string[pyarrow]"),
        pd.Categorical(LABELS, ["low", "unused", "mid", "top"]),
        pd.DataFrame({"level": LABELS}),
        pd.Index(LABELS),
        pl.Series(LABELS, dtype=pl.Categorical),
        pa.array(LABELS).dictionary_encode(),
    ):
        assert_close(flatten_result(GROUPED_CALLS[name](X, labels)), expected)


@pytest.mark.parametrize("name", GROUPED_CALLS)
def test_missing_group_labels_raise_unless_omitted(name, X):
    expected = flatten_result(GROUPED_CALLS[name](X[1:], LABELS[1:]))
    incomplete = [None, *LABELS[1:]]
    for labels in (
        incomplete,
        [np.nan, *LABELS[1:]],
        pd.Series(incomplete, dtype="string"),
        pd.Categorical(incomplete),
        np.ma.masked_array(LABELS, np.arange(42) == 0),
        pl.Series(incomplete),
        pa.array(incomplete).dictionary_encode(),
    ):
        with pytest.raises(ValueError, match="1 missing label"):
            GROUPED_CALLS[name](X, labels)
        assert_close(
            flatten_result(GROUPED_CALLS[name](X, labels, **get_omit_option(name))),
            expected,
        )


@pytest.mark.parametrize("name", GROUPED_CALLS)
def test_singleton_group_gives_finite_results(name, X):
    assert np.isfinite(
        flatten_result(GROUPED_CALLS[name](X, ["alone", *LABELS[1:]]))
    ).all()


@pytest.mark.parametrize(
    "name", [name for name in GROUPED_CALLS if "compat" not in name]
)
def test_group_labels_are_aligned_by_index(name, X):
    frame = pd.DataFrame(X, SUBJECTS)
    labels = pd.Series(LABELS, SUBJECTS)
    expected = flatten_result(GROUPED_CALLS[name](frame, labels))
    shuffled = labels.sample(frac=1, random_state=0)
    assert_close(flatten_result(GROUPED_CALLS[name](frame, shuffled)), expected)


TWO_SAMPLE_CALLS = {
    "location_test": lambda X, Y: sp.location_test(X, Y, rng=0),
    "location_estimate": sp.location_estimate,
    "paired location_test": lambda X, Y: sp.location_test(X, Y, paired=True, rng=0),
    "paired location_estimate": lambda X, Y: sp.location_estimate(X, Y, paired=True),
}
ROW_ALIGNED_CALLS = {
    **{name: call for name, call in TWO_SAMPLE_CALLS.items() if "paired" in name},
    "independence_test": lambda X, Y: sp.independence_test(X, Y, rng=0),
    "weights": lambda X, Y: sp.spatial_location(X, weights=Y.a**2),
}


@pytest.fixture
def frames(X, rng):
    samples = X, X + rng.standard_normal(X.shape)
    return [pd.DataFrame(values, SUBJECTS, COLUMN_NAMES) for values in samples]


@pytest.mark.parametrize("name", TWO_SAMPLE_CALLS)
def test_columns_are_aligned_and_ambiguous_labels_raise(name, frames):
    call = TWO_SAMPLE_CALLS[name]
    X, Y = frames
    expected = flatten_result(call(X, Y))
    assert_close(flatten_result(call(X, Y[["c", "a", "b"]])), expected)
    assert_close(flatten_result(call(X, pl.from_pandas(Y[["c", "a", "b"]]))), expected)
    assert_close(flatten_result(call(X, Y.add_suffix("_after"))), expected)
    assert_close(
        flatten_result(call(X, Y[["c", "a", "b"]].rename(columns=str.upper))), expected
    )
    for column_names in ("abd", "bcd", "aab", "ABD", ["b_2", "a_2", "c_2"]):
        with pytest.raises(ValueError, match="cannot be aligned"):
            call(X, Y.set_axis(list(column_names), axis=1))


@pytest.mark.parametrize("name", ROW_ALIGNED_CALLS)
def test_rows_are_aligned_and_ambiguous_labels_raise(name, frames):
    call = ROW_ALIGNED_CALLS[name]
    X, Y = frames
    expected = flatten_result(call(X, Y))
    assert_close(flatten_result(call(X, Y.sample(frac=1, random_state=0))), expected)
    assert_close(flatten_result(call(X, Y.set_axis(Y.index + 100))), expected)
    for dropped in (106, 130):  # each frame lacks a different subject
        with pytest.raises(ValueError, match=f"cannot be aligned.*no row {dropped}"):
            call(X.drop(105), Y.drop(dropped))


@pytest.mark.parametrize("name", ROW_ALIGNED_CALLS)
def test_default_index_and_its_permutation_raise(name, frames):
    X, Y = (frame.reset_index(drop=True) for frame in frames)
    shuffled = X.sample(frac=1, random_state=0)
    for pair in [
        (shuffled.reset_index(drop=True), Y.loc[shuffled.index]),
        (shuffled, Y),
    ]:
        with pytest.raises(ValueError, match=r"unclear.*sort_index.*to_numpy"):
            ROW_ALIGNED_CALLS[name](*pair)


@pytest.mark.parametrize(
    ("name", "attribute"),
    [("SpatialCCA", "correlations_"), ("SpatialRegression", "coef_")],
)
def test_estimators_match_rows_by_position(name, attribute, frames):
    X, Y = frames
    Y = Y.sample(frac=1, random_state=0)
    estimator = getattr(sp, name)()
    expected = getattr(estimator.fit(X, Y.to_numpy()), attribute)
    assert_close(getattr(estimator.fit(X, Y), attribute), expected)


def test_suggested_sort_index_call_aligns_shuffled_numeric_strings(frames):
    X, Y = (frame.reset_index(drop=True) for frame in frames)
    expected = sp.independence_test(X, Y).pvalue
    Y = Y.sample(frac=1, random_state=0).rename(index=str)
    with pytest.raises(ValueError, match="unclear") as error:
        sp.independence_test(X, Y)
    remedy = str(error.value).split("Pass ")[1].split(" to match")[0]
    assert sp.independence_test(X, eval(remedy)).pvalue == expected


DAYS = pd.date_range("2020-01-13", periods=42)
NESTED_INDEX = pd.MultiIndex.from_product([range(6), range(7)], names=["site", "plot"])


@pytest.mark.parametrize(
    ("index", "convert"),
    [
        (SUBJECTS, lambda frame: frame.rename(index=str)),
        (SUBJECTS, lambda frame: frame.rename(index="{:06}".format)),
        (SUBJECTS, dict),
        (SUBJECTS, pd.DataFrame.to_dict),
        (SUBJECTS, xr.DataArray),
        (SUBJECTS, pd.DataFrame.to_xarray),
        (SUBJECTS, lambda frame: frame.set_index([frame.a > 0, frame.index])),
        (pd.RangeIndex(42, name="subject"), lambda frame: frame),
        (DAYS, lambda frame: frame.set_axis(frame.index.astype(str))),
        (DAYS, lambda frame: frame.set_axis(frame.index.strftime("%d %b %Y"))),
        (DAYS, lambda frame: frame.set_axis(frame.index.date)),
        (DAYS, lambda frame: frame.to_period("D")),
        (DAYS, lambda frame: frame.tz_localize("UTC")),
        (
            pd.date_range("2020", periods=42, freq="ME"),
            lambda frame: frame.to_period("M"),
        ),
        (NESTED_INDEX, pd.DataFrame.swaplevel),
    ],
)
def test_equivalent_labels_of_different_types_are_aligned(frames, index, convert):
    X, Y = (frame.set_axis(index) for frame in frames)
    expected = sp.independence_test(X, Y, rng=0)
    actual = sp.independence_test(X, convert(Y.sort_values("a")), rng=0)
    assert_close(actual.statistic, expected.statistic)


def test_permuted_labels_with_a_prefix_raise(frames):
    X, Y = (frame.set_axis(range(1, 43)) for frame in frames)
    with pytest.raises(ValueError, match="same things in another order"):
        sp.independence_test(X, Y.rename(index="P{:03}".format)[::-1])


def test_float_labels_equal_up_to_rounding_form_one_group(X):
    assert sp.location_test(X, groups=[0.3, 0.1 + 0.2, 1] * 14).df == 3


def test_dict_of_tables_raises(frames):
    with pytest.raises(ValueError, match="holds tables"):
        sp.location_test(dict(zip("uv", frames, strict=True)))


def test_compat_aligns_by_position(frames):
    X, Y = frames
    for call, first, second in [
        (compat.sr_indep_test, X[1:], X[:-1]),
        (compat.sr_indep_test, X, Y.sort_values("a")),
        (compat.sr_loc_test, X, Y[["c", "a", "b"]]),
        (lambda X, g: compat.sr_loc_test(X, g=g), X, (Y.a > 0)[::-1]),
        (lambda X, center: compat.SCov(X, center), X, X.mean()[::-1]),
    ]:
        expected = call(first.to_numpy(), second.to_numpy())
        assert_close(flatten_result(call(first, second)), flatten_result(expected))


def test_category_order_determines_the_sign_of_the_shift(X):
    labels = ["drug", "placebo"] * 21
    order = ["placebo", "drug"]
    expected = sp.location_estimate(X, groups=labels, pair=order).location
    declared = pd.Categorical(labels, order)
    for groups in (
        declared,
        pl.Series(labels, dtype=pl.Enum(order)),
        pa.array(declared.as_ordered()),
        pa.array(declared.as_ordered()).to_pandas(types_mapper=pd.ArrowDtype),
    ):
        assert_close(sp.location_estimate(X, groups=groups).location, expected)


@pytest.mark.parametrize(
    "container_type", [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
)
def test_label_columns_are_split_from_every_table_type(X, container_type):
    table = container_type(
        build_column_dict(X) | {"dose": LABELS, "sex": ["f", "m"] * 21}
    )
    measurements, (dose, cells, omitted) = split_label_columns(
        table, a="dose", b=["sex", "dose"], c=None
    )
    assert_close(read_numeric_table(measurements, "X").values, X)
    assert dose.levels == LABELS[:3]
    assert omitted is None
    assert [cells.levels[code] for code in cells.codes[:3]] == [
        "f:low",
        "m:mid",
        "f:top",
    ]
    with pytest.raises(
        ValueError, match=r"'Dose'. Its columns are 'a', 'b', 'c', 'dose'"
    ):
        sp.location_test(table, groups="Dose")


def test_dict_and_polars_input_do_not_import_pandas():
    script = """
import sys
from spatialnp_py._input.group_labels import split_label_columns
from spatialnp_py._input.tables import align_complete_rows, read_numeric_table
def read_grouped_table(X):
    X, groups = split_label_columns(X, groups="g")
    align_complete_rows([read_numeric_table(X, "X"), *groups], "omit")
table = {"x": [1.5, 2.5, 4.0], "g": ["a", "b", None]}
read_grouped_table(table)
assert "narwhals" not in sys.modules
import polars
read_grouped_table(polars.DataFrame(table))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_blocks_and_groups_are_aligned_with_each_other(X):
    groups = pd.Series(LABELS, SUBJECTS)
    blocks = pd.Series(np.arange(42) // 3, SUBJECTS)
    expected = sp.location_test(X, groups=groups, blocks=blocks, rng=0)
    shuffled = blocks.sample(frac=1, random_state=0)
    actual = sp.location_test(X, groups=groups, blocks=shuffled, rng=0)
    assert actual.statistic == expected.statistic


def test_labelled_centres_and_shapes_are_aligned(frames):
    X = frames[0]
    order = ["c", "a", "b"]
    center = X.mean()
    shape = X.cov()
    expected = sp.spatial_signs(X, center=center.to_numpy(), shape=shape.to_numpy())
    for options in (
        {"center": center[order], "shape": shape.loc[order, order]},
        {"center": center[order].to_dict(), "shape": shape[order]},
    ):
        assert_close(sp.spatial_signs(X, **options), expected)
    with pytest.raises(ValueError, match="no column 'c'"):
        sp.spatial_signs(X, center={"a": 0, "b": 0, "see": 0})


def test_list_of_pandas_objects_requires_identical_labels(frames):
    X, Y = frames
    rows = [row for _, row in X.iterrows()]
    pd.testing.assert_frame_equal(sp.score_covariance(rows), sp.score_covariance(X))
    assert sp.sphericity_test([X, Y]).pvalue.shape == (2,)
    for items in ([*rows, rows[0][::-1]], [X, Y[["c", "a", "b"]]]):
        with pytest.raises(ValueError, match="same labels"):
            sp.sphericity_test(items)


@pytest.mark.parametrize("groups", ["arm", ["arm", "site"]])
def test_group_names_match_the_padded_columns_of_a_pivot(groups):
    subject, week = np.divmod(np.arange(96), 2)
    long = pd.DataFrame(np.random.default_rng(0).normal(size=(96, 2)), columns=[*"ab"])
    long = long.assign(subject=subject, week=week, arm=subject % 2, site=subject % 3)
    wide = long.pivot(index=["subject", "arm", "site"], columns="week")
    actual = sp.location_test(wide.reset_index(groups), groups=groups)
    assert actual.pvalue == sp.location_test(wide, groups=groups).pvalue
    assert actual.variables().index.tolist() == wide.columns.tolist()


def test_structured_array_is_read_as_named_columns(X):
    records = np.asarray(np.rec.fromarrays(X.T, names=COLUMN_NAMES))
    actual = sp.score_covariance(records)
    assert actual.columns.tolist() == COLUMN_NAMES
    assert_close(actual, sp.score_covariance(X))


@pytest.mark.parametrize("paired", [False, True])
def test_missing_cluster_column_error_names_the_table_that_lacks_it(frames, paired):
    X, Y = frames
    with pytest.raises(ValueError, match=r"^Y has no column named 'tank'"):
        sp.location_test(X.assign(tank=LABELS), Y, clusters="tank", paired=paired)


@pytest.mark.parametrize("paired", [False, True])
def test_each_table_is_read_once(frames, paired, monkeypatch):
    argument_names = []

    def record_read(data, name):
        argument_names.append(name)
        return read_table(data, name)

    for module in ("containers", "design", "group_labels", "tables"):
        monkeypatch.setattr(f"spatialnp_py._input.{module}.read_table", record_read)
    X, Y = (frame.assign(tank=np.arange(42) // 2) for frame in frames)
    sp.location_test(X, Y, clusters="tank", paired=paired)
    assert argument_names.count("X") == 1
    assert argument_names.count("Y") == 1


@pytest.mark.parametrize(
    "dtype",
    [None, object, "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string())],
)
@pytest.mark.parametrize("names", [["b", "é", "a"], ["b", None, "a"], []])
def test_list_labels_equals_tolist(names, dtype):
    index = pd.Index(names, dtype=dtype)[::-1]
    assert repr(list_labels(index)) == repr(index.tolist())


@pytest.mark.parametrize("make_table", [dict, pd.DataFrame, pl.DataFrame])
def test_scores_label_their_center_and_scatter(make_table, rng):
    X = rng.standard_normal((20, 3))
    expected = sp.spatial_signs(X)
    actual = sp.spatial_signs(make_table(dict(zip(COLUMN_NAMES, X.T, strict=True))))
    assert_close(actual.center[COLUMN_NAMES], expected.center)
    assert_close(actual.scatter.loc[COLUMN_NAMES, COLUMN_NAMES], expected.scatter)
