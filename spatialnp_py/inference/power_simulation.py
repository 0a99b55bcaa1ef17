"""Simulated studies, and the probability that `location_test` rejects them."""

import math
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._errors import InsufficientDataError
from .._input.options import validate_location_score
from .._numerics.parallel import ProgressBar
from .._numerics.rows import find_unique_rows, iterate_chunks
from .._tolerances import SCREENING_RIDGE
from .._types import Floats, Integers
from .location import location_test
from .populations import EllipticalPopulation, PilotPopulation
from .power_screening import (
    ApproximateTest,
    RejectionModel,
    compute_margins,
    select_studies,
)

_MAX_STACK_ELEMENTS = 500_000
_FIRST_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 1024
_STOPPING_Z = 3  # standard errors from a range of powers
_BOOTSTRAP_PILOT_COUNT = 100
_BOOTSTRAP_ROW_COUNT = 400  # a pilot is repeated or subsampled to about this size


class SimulatedStudy(NamedTuple):
    """The specification of a simulated study, except for its sample size."""

    centers: Floats  # (group_count, p)
    layout: str
    population: EllipticalPopulation | PilotPopulation
    allocation: Floats  # (group_count,), sizes relative to the first group
    spreads: Floats  # (group_count,)
    dropout: float
    alpha: float
    test_options: dict[str, Any]  # keywords of `location_test`
    rng: np.random.Generator

    @property
    def score(self) -> str:
        """The test's score."""
        return validate_location_score(self.test_options.get("score", "sign"))

    def count_df(self) -> int:
        """Return the number of tested parameters."""
        group_count, p = self.centers.shape
        return int(p * max(group_count - 1, 1))

    def center_pilot(self) -> "SimulatedStudy":
        """Center a pilot's errors, unless all groups share them and so any offset."""
        is_offset_shared = len(self.centers) > 1 and not np.ptp(self.spreads)
        if is_offset_shared or not isinstance(self.population, PilotPopulation):
            return self
        return self._replace(population=self.population.center(self.score, self.rng))

    def build_approximate_test(self, n: int) -> ApproximateTest:
        """Return the approximation for a first group of `n` rows."""
        sizes = np.maximum(np.rint(n * self.allocation).astype(int), 1)
        is_inner = self.score == "identity" or sizes.sum() >= 2 * self.centers.shape[1]
        return ApproximateTest(sizes, self.layout == "blocks", self.score, is_inner)

    def draw_studies(self, sizes: Integers, count: int) -> tuple[Floats, Floats]:
        """Return (count, n, p) data, and (count, n) indicators of the observed rows."""
        groups = np.arange(len(sizes)).repeat(sizes)
        centers = self.centers
        if len(sizes) > 1:  # the approximate test starts from the origin
            centers = centers - np.average(centers, 0, sizes / self.spreads)
        errors = self.population.draw(self.rng, count, len(groups))
        X = errors * self.spreads[groups, None] + centers[groups]
        if self.layout == "blocks":
            is_observed = self.rng.random(X.shape[:2]) >= self.dropout
        else:  # omit each group's last rows, so that more studies share a design
            counts = self.rng.binomial(sizes, 1 - self.dropout, (count, len(sizes)))
            ends = sizes.cumsum() - sizes + counts
            is_observed = np.arange(len(groups)) < ends[:, groups]
        return X, is_observed.astype(float)

    def test_studies(self, sizes: Integers, X: Floats, observed: Floats) -> Floats:
        """Return 1 for each study that rejects, and 0 also if it has too few rows."""
        groups = np.arange(len(sizes)).repeat(sizes)
        decisions = np.zeros(len(X))
        if not len(X):
            return decisions
        designs = find_unique_rows(observed)
        for design, first in enumerate(designs.first_indices):
            rows = np.flatnonzero(observed[first])
            studies = np.flatnonzero(designs.inverse_indices == design)
            with (
                warnings.catch_warnings(action="ignore", category=UserWarning),
                suppress(InsufficientDataError),
            ):
                result = location_test(
                    X[studies[:, None], rows],
                    groups=groups[rows] if len(sizes) > 1 else None,
                    blocks=rows % sizes[0] if self.layout == "blocks" else None,
                    **self.test_options,
                )
                decisions[studies] = result.pvalue <= self.alpha
        return decisions

    def bootstrap_pilot(self, n: int) -> Floats:
        """Return 95% limits for the log of the true noncentrality over the pilot's.

        They are normal limits from bootstrap pilots. A small pilot has directions of
        spuriously low spread, a bias that the bootstrap overstates, so the limits hold
        both with and without the correction for it.
        """
        pilot = self.population
        assert isinstance(pilot, PilotPopulation)
        m = len(pilot.residuals)
        size = min(m, _BOOTSTRAP_ROW_COUNT)
        copy_count = round(_BOOTSTRAP_ROW_COUNT / size)
        resamples = self.rng.integers(m, size=(_BOOTSTRAP_PILOT_COUNT, size))
        whole_pilots = np.tile(np.arange(m), (copy_count, 1))
        estimates, replicates = (
            self._compute_log_noncentralities(pilot, indices.repeat(copy_count, 1), n)
            for indices in (whole_pilots, resamples)
        )
        bias = (replicates.mean() - estimates.mean()) * size / m
        error = replicates.std(ddof=1) * (size / m) ** 0.5
        half_width = special.stdtrit(m - 1, 0.975) * error
        return np.array([-max(bias, 0) - half_width, half_width - min(bias, 0)])

    def _compute_log_noncentralities(
        self, pilot: PilotPopulation, indices: Integers, n: int
    ) -> Floats:
        """Return the log effect size for the rows of `pilot` in each row of `indices`.

        All groups get the same errors, and one sample's are centered, so the statistic
        has no central part. Its odds are the effect relative to the errors' scatter.
        """
        centers = self.centers / self.spreads.mean()
        group_count, p = centers.shape
        if group_count > 1:
            centers = centers - centers.mean(axis=0)
        sizes = np.full(group_count, indices.shape[1])
        test = self.build_approximate_test(n)._replace(sizes=sizes, is_blocked=False)
        max_trace = np.clip(group_count - 1, 1, p) if test.is_inner else p
        statistics = []
        for chunk in iterate_chunks(len(indices), sizes.sum() * p, _MAX_STACK_ELEMENTS):
            errors = pilot.smooth_rows(self.rng, indices[chunk])
            if group_count == 1:
                errors = test.subtract_center(errors)
            X = np.hstack([errors + center for center in centers])
            statistics.append(test.compute_statistics(X, np.ones(X.shape[:2])))
        fractions = np.concatenate(statistics) / (sizes.sum() * max_trace)
        return np.asarray(
            special.logit(fractions.clip(SCREENING_RIDGE, 1 - SCREENING_RIDGE))
        )

    def format_title(self) -> str:
        """Return the title of a result."""
        descriptions = {
            "groups": f"{len(self.centers)} groups",
            "blocks": f"{len(self.centers)} treatments in blocks",
        }
        description = descriptions.get(self.layout, self.layout)
        score = self.test_options.get("score", "sign")
        return f"Power of the {score} test of location, {description}"


class PowerEstimate(NamedTuple):
    """Sums over the simulated studies of one size; see `power_screening`."""

    study_count: int = 0
    total: float = 0.0  # of the studies' terms
    total_squares: float = 0.0
    tested_count: int = 0
    rejection_count: float = 0.0

    def add_batch(self, terms: Floats, decisions: Floats) -> "PowerEstimate":
        """Include the `terms` of a batch, and the `decisions` of its tested studies."""
        return PowerEstimate(
            self.study_count + len(terms),
            self.total + float(terms.sum()),
            self.total_squares + float(terms @ terms),
            self.tested_count + len(decisions),
            self.rejection_count + float(decisions.sum()),
        )

    @property
    def mean(self) -> float:
        """The mean of the terms, within 0 and 1."""
        return min(max(self.total / self.study_count, 0.0), 1.0)

    @property
    def error(self) -> float:
        """The standard error; at least the binomial one, smoothed to be positive."""
        rate = (self.mean * self.study_count + 0.5) / (self.study_count + 1)
        variance = (
            self.total_squares / self.study_count - (self.total / self.study_count) ** 2
        )
        return math.sqrt(max(variance, rate * (1 - rate)) / self.study_count)

    @property
    def power(self) -> float:
        """`mean`, or exactly 0 or 1 if it and every tested study agree with that."""
        rate = self.rejection_count / self.tested_count
        is_certain = rate in (0, 1) and abs(self.mean - rate) < 2 * self.error
        return rate if is_certain else self.mean

    def is_outside(self, lower: float, upper: float) -> bool:
        """Return whether the power is clearly outside this range."""
        nearest = min(max(self.mean, lower), upper)
        error = max(self.error, math.sqrt(nearest * (1 - nearest) / self.study_count))
        return abs(self.mean - nearest) > _STOPPING_Z * error


class PowerEstimator:
    """Accumulates simulations of one study at several sample sizes."""

    def __init__(self, study: SimulatedStudy) -> None:
        self._study = study
        self._model = RejectionModel()
        self._estimates: dict[int, PowerEstimate] = {}

    def estimate_power(
        self, n: int, count: int, power_range: tuple[float, float] = (0, 1)
    ) -> PowerEstimate:
        """Simulate up to `count` studies, until the power is clearly out of range."""
        test = self._study.build_approximate_test(n)
        element_count = test.sizes.sum() * self._study.centers.shape[1]
        max_batch_size = min(_MAX_STACK_ELEMENTS // element_count + 1, _MAX_BATCH_SIZE)
        estimate = self._estimates.get(n, PowerEstimate())
        self._model.discount_decisions()
        with ProgressBar(f"n = {n}", count - estimate.study_count) as progress:
            while estimate.study_count < count:
                size = max(estimate.study_count, _FIRST_BATCH_SIZE)
                size = min(size, max_batch_size, count - estimate.study_count)
                estimate = self._simulate_batch(test, size, estimate)
                progress.advance(size)
                if estimate.is_outside(*power_range):
                    break
        self._estimates[n] = estimate
        return estimate

    def _simulate_batch(
        self, test: ApproximateTest, size: int, estimate: PowerEstimate
    ) -> PowerEstimate:
        """Return `estimate` with `size` more studies."""
        study = self._study
        X, observed = study.draw_studies(test.sizes, size)
        with np.errstate(all="ignore"):  # dropout can leave too few rows for a shape
            statistics = np.nan_to_num(test.compute_statistics(X, observed))
        margins = compute_margins(statistics, study.count_df(), study.alpha)
        terms = self._model.predict_rejections(margins)
        indices, probabilities = select_studies(terms, estimate.study_count, study.rng)
        decisions = study.test_studies(test.sizes, X[indices], observed[indices])
        terms[indices] += (decisions - terms[indices]) / probabilities
        self._model.add_decisions(margins[indices], decisions)
        return estimate.add_batch(terms, decisions)

    def build_curve(self) -> Floats:
        """Return rows of n, power and standard error, sorted by n."""
        items = sorted(self._estimates.items())
        return np.array([[n, each.power, each.error] for n, each in items])
