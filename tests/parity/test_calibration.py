"""The calibration study's designs satisfy their null hypothesis, and it can fail."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spatialnp_py as snp
from parity.studies.calibration import read_size_records, size, tables
from parity.studies.calibration.designs import (
    FAMILIES,
    RandomDesign,
    draw_samples,
    find_null_offsets,
)


def build_design(score, population, sizes, scales, p):
    groups = np.repeat(range(len(sizes)), sizes)
    return RandomDesign("groups", score, population, sizes, scales, p, 0.0, groups)


def measure_misses(design, rng, sample_count=200):
    record = size.measure_size(design.family, design, sample_count, rng)
    misses = tables.find_misses(pd.DataFrame([record]))
    return misses.columns[misses.iloc[0]].tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_random_design_of_each_family_meets_the_limits(rng, family):
    design = size.draw_affordable_design(size.Part(family, family, 1, 0, 2e4), rng)
    assert measure_misses(design, rng, 100) == []


@pytest.mark.parametrize("score", ["sign", "rank"])
def test_offsets_make_the_null_true_for_skewed_groups(rng, score):
    design = build_design(score, "lognormal", (1500, 1500), (1.0, 3.0), 2)
    for offsets, is_true in [
        (find_null_offsets(design, rng), True),
        (np.zeros(2), False),
    ]:
        (X,) = draw_samples(design, offsets, rng, 1)
        result = snp.location_test(X, groups=design.groups, score=score)
        assert (result.pvalue > 0.001) == is_true


@pytest.mark.parametrize(
    ("pvalue", "expected"),
    [
        (lambda rng, count: rng.random(count) / 4, ["too large"]),
        (lambda rng, count: np.ones(count), ["too small"]),
        (lambda rng, count: np.full(count, np.nan), ["few answers"]),
        (
            lambda rng, count: np.where(rng.random(count) < 0.04, 0, 1),
            ["tail too large"],
        ),
    ],
)
def test_corrupted_pvalues_miss_a_limit(rng, monkeypatch, pvalue, expected):
    monkeypatch.setattr(
        size, "compute_default_pvalues", lambda _, X: pvalue(rng, len(X))
    )
    design = build_design("sign", "normal", (12, 12), (1.0, 1.0), 2)
    assert measure_misses(design, rng, 400) == expected


def test_readme_quotes_the_recorded_error_rates():
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    assert tables.format_headline(read_size_records()) in readme
