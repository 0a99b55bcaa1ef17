"""Compare the error of PCA methods on the first component, for docs/evidence/pca.md."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import toeplitz
from tqdm import tqdm

import spatialnp_py as snp
from parity.studies._report import StudyReport, require
from parity.studies.papers import _stream
from spatialnp_py import simulate
from spatialnp_py._types import Floats

METHODS = ("Classical", "SPDC", "Sign", "Rank", "Kendall", "Kendall, raw", "Reg. Tyler")
_MAX_NORMAL_ANGLE_RATIO = 1.5


@dataclass(frozen=True)
class Population:
    name: str
    covariance: Floats
    n_samples: int
    df: float | None = None
    n_outliers: int = 0

    def draw(self, rng: np.random.Generator) -> Floats:
        n = self.n_samples
        p = len(self.covariance)
        X = rng.standard_normal((n, p)) @ np.linalg.cholesky(self.covariance).T
        if self.df is not None:
            X /= np.sqrt(rng.chisquare(self.df, (n, 1)))
        scale = 3 * np.sqrt(np.trace(self.covariance) / p)
        X[: self.n_outliers] = scale * rng.standard_normal((self.n_outliers, p))
        return np.asarray(X)


def build_populations() -> list[Population]:
    rng = np.random.default_rng(0)
    halving = np.diag(simulate.design_variances(20))
    pdc_covariance = _stream.generate_population_covariance()
    units = np.exp(rng.normal(0, 0.5, 20))
    axes = np.linalg.qr(rng.standard_normal((200, 3)))[0]
    spiked = np.eye(200) + (axes * [60, 20, 10]) @ axes.T
    return [
        Population("Halving variances", halving, 200),
        Population("The same, t₃ tails", halving, 200, df=3),
        Population("The same, 10% outliers", halving, 200, n_outliers=20),
        Population("Halving variances", halving, 10),
        Population("The PDC paper's", pdc_covariance, 10),
        Population(
            "The same, unequal units", pdc_covariance * np.outer(units, units), 10
        ),
        Population("Three spikes", spiked, 20),
        Population("The same, t₃ tails", spiked, 20, df=3),
        Population("The same, 10% outliers", spiked, 20, n_outliers=2),
        Population("Autocorrelation 0.99", toeplitz(0.99 ** np.arange(200)), 20),
    ]


def _compute_first_component(matrix: Floats) -> tuple[Floats, float]:
    """Return the leading eigenvector, and its eigenvalue divided by the trace."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors[:, -1], eigenvalues[-1] / eigenvalues.sum()


def _estimate_first_components(X: Floats) -> list[tuple[Floats, float]]:
    """Return the first axis and its explained variance ratio for each of `METHODS`."""
    kendall = snp.SphericalPCA(1).fit(X)
    models = [
        snp.PairwiseDifferencePCA(1, kind="pdc").fit(X),
        snp.PairwiseDifferencePCA(1, kind="spdc").fit(X),
        snp.SphericalPCA(1, score_type="sign").fit(X),
        snp.SphericalPCA(1, score_type="rank").fit(X),
        kendall,
    ]
    return [
        *(
            (model.components_[0], model.explained_variance_ratio_[0])
            for model in models
        ),
        (kendall.components_[0], kendall.raw_variance_ratio_[0]),
        _compute_first_component(snp.regularized_tyler(X).scatter),
    ]


def simulate_errors(
    population: Population, replicates: int = 400
) -> tuple[Floats, Floats]:
    """Return each method's mean angle, and its variance ratio's RMSE in percent."""
    rng = np.random.default_rng(1)
    true_axis, true_ratio = _compute_first_component(population.covariance)
    fits = [_estimate_first_components(population.draw(rng)) for _ in range(replicates)]
    axes = [[axis for axis, _ in fit] for fit in fits]
    ratios = np.array([[ratio for _, ratio in fit] for fit in fits])
    return (
        np.mean(simulate.axis_angle(axes, true_axis), axis=0),
        100 * np.sqrt(np.mean((ratios - true_ratio) ** 2, axis=0)),
    )


def _check_angles(population: Population, angles: Floats) -> None:
    """Require each robust method to beat classical PCA, or for normal data be close."""
    is_normal = population.df is None and not population.n_outliers
    limit = angles[0] * (_MAX_NORMAL_ANGLE_RATIO if is_normal else 1)
    for method, angle in zip(METHODS[2:], angles[2:], strict=True):
        require(
            angle < limit,
            f"the mean angle of {method} is {angle:.1f} for {population.name!r}, "
            f"against {angles[0]:.1f} for classical PCA",
        )


def write_report(report: StudyReport) -> None:
    rows = []
    for population in tqdm(build_populations(), desc="Comparison"):
        angles, rmses = simulate_errors(population)
        _check_angles(population, angles)
        size = f"{population.n_samples}×{len(population.covariance)}"
        cells = map("{:.1f}/{:.1f}".format, angles, rmses)
        rows.append([population.name, size, *cells])
    report.write_table(
        "evidence/pca.md", "comparison", ["Population", "n×p", *METHODS], rows
    )
