"""Only data variables are analysed, and the order of rows never orders the levels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import spatialnp_py as sp
from spatialnp_py._input.group_labels import read_labels

LABELS = ["b", "c", "b", "a", "c", "a"]


@pytest.fixture
def frame():
    values = np.random.default_rng(0).standard_normal((30, 2))
    return pd.DataFrame(values, columns=["u", "v"]).assign(
        lat=np.linspace(40, 50, 30), arm=["b", "a"] * 15
    )


def convert_to_dataset(frame):
    dataset = xr.Dataset.from_dataframe(frame).set_coords(["lat", "arm"])
    return dataset.assign_coords(height=2.0, unrelated=[1, 2, 3])


def convert_to_indexed_arrow(frame):
    return pa.Table.from_pandas(frame.set_index(["lat", "arm"]))


@pytest.mark.parametrize("convert", [convert_to_dataset, convert_to_indexed_arrow])
def test_coordinates_can_be_named_but_are_not_analysed(frame, convert):
    table = convert(frame)
    variables = frame[["u", "v"]]
    options = {"score": "identity"}
    actual = sp.location_test(table, **options)
    assert actual.pvalue == pytest.approx(sp.location_test(variables, **options).pvalue)
    actual = sp.location_test(table, groups="arm", **options)
    expected = sp.location_test(variables, groups=frame.arm, **options)
    assert actual.pvalue == pytest.approx(expected.pvalue)
    model = sp.SpatialRegression.from_formula(
        "u ~ . + lat", table, score_type="identity"
    )
    assert model.feature_names_in_.tolist() == ["v", "lat"]


def test_a_dataset_with_two_dimensions_raises():
    dataset = xr.Dataset({"u": (("row", "time"), np.ones((5, 3)))})
    with pytest.raises(ValueError, match=r"share one dimension.*'row', 'time'"):
        sp.location_test(dataset)


@pytest.mark.parametrize(
    "encode",
    [
        list,
        np.array,
        pd.Categorical,
        lambda labels: pa.array(labels).dictionary_encode(),
        lambda labels: pa.array(labels).dictionary_encode().take([5, 4, 3, 2, 1, 0]),
        lambda labels: pa.array(labels, pa.dictionary(pa.int8(), pa.string())),
        lambda labels: pa.chunked_array([labels[:2], labels[2:]]).dictionary_encode(),
        lambda labels: pa.table({"g": pa.array(labels).dictionary_encode()}),
        lambda labels: pd.Series(
            pd.arrays.ArrowExtensionArray(pa.array(labels).dictionary_encode())
        ),
        lambda labels: pl.Series(labels, dtype=pl.Categorical),
        lambda labels: pl.Series(labels, dtype=pl.Categorical).to_arrow(),
        xr.DataArray,
    ],
)
def test_undeclared_levels_are_sorted_in_any_row_order(encode):
    for labels in (LABELS, LABELS[::-1]):
        assert read_labels(encode(labels), "groups").levels == ["a", "b", "c"]


def test_arrow_keeps_levels_that_are_ordered_or_declared_in_pandas():
    categorical = pd.Categorical(LABELS, ["c", "a", "b"])
    table = pa.Table.from_pandas(pd.DataFrame({"g": categorical}))
    for labels in (table, pa.array(categorical.as_ordered())):
        for rows in (np.arange(6), np.arange(6)[::-1]):
            assert read_labels(labels.take(rows), "groups").levels == ["c", "a", "b"]


def test_the_shift_keeps_its_sign_when_arrow_rows_are_reversed(frame):
    table = pa.table({"u": frame.u, "arm": pa.array(frame.arm).dictionary_encode()})
    means = frame.groupby("arm").u.mean()
    for rows in (np.arange(30), np.arange(30)[::-1]):
        shift = sp.location_estimate(table.take(rows), groups="arm", score="identity")
        assert_allclose(shift.location, means["a"] - means["b"])


def test_lazy_frames_raise_with_the_call_that_loads_them(frame):
    lazy = dd.from_pandas(frame, npartitions=2)
    with pytest.raises(TypeError, match=r"X is a lazy frame.*X\.compute\(\)"):
        sp.location_test(lazy)
    with pytest.raises(TypeError, match=r"groups is a lazy frame.*compute"):
        sp.location_test(frame[["u", "v"]], groups=lazy.arm)
    with pytest.raises(TypeError, match="data is a lazy frame"):
        sp.SpatialRegression.from_formula("u ~ v", lazy)
    with pytest.raises(TypeError, match=r"X is a lazy frame.*X\.collect\(\)"):
        sp.SpatialCovariance().fit(pl.from_pandas(frame).lazy())
