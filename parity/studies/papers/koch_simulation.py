"""Koch, Winderbaum and Naito (2022), section 5: Algorithms 1 and 2."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from tqdm import tqdm

import spatialnp_py as snp
from parity.studies._report import StudyReport, require
from parity.studies.papers._published import load_published_table
from spatialnp_py import simulate
from spatialnp_py._types import Floats

DESIGNS: dict[str, Callable[..., Floats]] = {
    "normal": simulate.normal,
    "t10": partial(simulate.student_t, df=10),
    "t4": partial(simulate.student_t, df=4),
    "bimodal": simulate.bimodal,
    "skew95": partial(simulate.skew_normal, rho=95),
    "skew99": partial(simulate.skew_normal, rho=99),
}
SAMPLE_SIZES = [int(10 ** (tenths / 10)) for tenths in range(20, 38)]
_TABULATED_SIZES = (100, 5011)  # the agreement table counts all four printed sizes
N_FEATURES = 20
_MAX_STANDARD_ERRORS = 4.5
N_COMPONENTS = 8
METHODS = ("truth", "S", "sign", "rank", "tau", "Spearman")


@dataclass(frozen=True)
class SimulationResult:
    """Leading eigenpairs, as [replicate, method, component], for one design and n."""

    variance_ratios: Floats
    axes: Floats

    def compute_angles(self, method_a: str, method_b: str) -> Floats:
        """Return the degrees between two methods' axes, as [replicate, component]."""
        axes_a = self.axes[:, METHODS.index(method_a)]
        axes_b = self.axes[:, METHODS.index(method_b)]
        return np.asarray(simulate.axis_angle(axes_a, axes_b))

    def compute_mean_ratios(self, method: str) -> Floats:
        return np.asarray(self.variance_ratios[:, METHODS.index(method)].mean(axis=0))


def run_simulation(
    design: str, n_samples: int, replicates: int = 100
) -> SimulationResult:
    rng = np.random.default_rng([list(DESIGNS).index(design), n_samples])
    draw_sample = partial(DESIGNS[design], n_samples, N_FEATURES, rng=rng)
    eigenvalues, eigenvectors = np.linalg.eigh(
        [_compute_scatter_matrices(draw_sample()) for _ in range(replicates)]
    )
    variance_ratios = eigenvalues / eigenvalues.sum(axis=-1, keepdims=True)
    leading = slice(None, -N_COMPONENTS - 1, -1)
    return SimulationResult(
        variance_ratios[..., leading],
        eigenvectors[..., leading].swapaxes(-1, -2).copy(),
    )


def _compute_scatter_matrices(X: Floats) -> list[Floats]:
    """Return the (p, p) scatter matrix of `X` for each of `METHODS`."""
    n = len(X)
    rank = snp.score_covariance(X, score="rank") * (n / (n - 1)) ** 2
    tau = snp.score_covariance(X, score="symmsign")
    return [
        np.diag(simulate.design_variances(N_FEATURES)),
        np.cov(X.T),
        snp.score_covariance(X, center=X.mean(axis=0)),
        rank,
        tau,
        ((n - 1) * rank - tau) / (n - 2),  # identity (24) saves a pass over the pairs
    ]


def write_report(report: StudyReport) -> None:
    grid = [(design, n) for design in DESIGNS for n in SAMPLE_SIZES]
    results = {
        key: run_simulation(*key) for key in tqdm(grid, desc="Algorithms 1 and 2")
    }
    _write_tables(report, results)
    _save_figures(report, results)


def _save_figures(
    report: StudyReport, results: dict[tuple[str, int], SimulationResult]
) -> None:
    pairs = {
        "koch-truth": [("truth", "S"), ("truth", "sign"), ("truth", "rank")],
        "koch-pairs": [("S", "sign"), ("S", "rank"), ("rank", "sign")],
        "koch-ranks": [("rank", "tau"), ("Spearman", "tau"), ("rank", "Spearman")],
    }
    for name, shown in pairs.items():
        curves = {
            f"{a}, {b}": [
                [
                    results[design, n].compute_angles(a, b)[:, 1].mean()
                    for n in SAMPLE_SIZES
                ]
                for design in DESIGNS
            ]
            for a, b in shown
        }
        report.save_figure(
            name, _draw_design_panels(SAMPLE_SIZES, curves, "n", "Mean angle (degrees)")
        )

    first_ratios = {
        method: [
            [results[d, n].compute_mean_ratios(method)[0] for n in SAMPLE_SIZES]
            for d in DESIGNS
        ]
        for method in METHODS[:4]
    }
    report.save_figure(
        "koch-first-ratio",
        _draw_design_panels(SAMPLE_SIZES, first_ratios, "n", "First ratio"),
    )
    ratios_by_component = {
        method: [results[design, 100].compute_mean_ratios(method) for design in DESIGNS]
        for method in METHODS[:4]
    }
    index = range(1, N_COMPONENTS + 1)
    report.save_figure(
        "koch-all-ratios",
        _draw_design_panels(index, ratios_by_component, "Component", "Ratio"),
    )


def _write_tables(
    report: StudyReport, results: dict[tuple[str, int], SimulationResult]
) -> None:
    rows = []
    z_scores = []
    for _, published in load_published_table("koch_simulation").iterrows():
        row = [str(published["n"]), f"{published['a']}, {published['b']}"]
        for design in DESIGNS:
            angles = results[design, published["n"]].compute_angles(
                published["a"], published["b"]
            )[:, :2]
            row.append(f"{angles[:, 1].mean():.2f} ({published[design]:.2f})")
            # Both means have Monte Carlo error, and the printed one is rounded.
            variance = 2 * angles.var(axis=0, ddof=1) / len(angles) + 0.01**2 / 12
            difference = np.abs(angles.mean(axis=0) - published[design])
            z_scores.append(difference / np.sqrt(variance))
        if published["n"] in _TABULATED_SIZES:
            rows.append(row)
    max_z_score = np.transpose(z_scores)[1].max()  # the paper's are second eigenvectors
    require(
        max_z_score < _MAX_STANDARD_ERRORS,
        f"a mean angle is {max_z_score:.1f} standard errors from the paper's",
    )
    report.write_table("papers.md", "koch-simulation", ["n", "Pair", *DESIGNS], rows)
    report.write_table(
        "papers.md",
        "koch-agreement",
        ["Our eigenvector", "Cells within 2 SE", "Within 3 SE", "Largest gap (SE)"],
        [
            [
                name,
                *(f"{np.sum(scores <= limit)} of {len(scores)}" for limit in (2, 3)),
                f"{scores.max():.1f}",
            ]
            for name, scores in zip(
                ("First", "Second"), np.transpose(z_scores), strict=True
            )
        ],
    )


def _draw_design_panels(
    x: Sequence[int],
    curves: Mapping[str, Sequence[ArrayLike]],
    xlabel: str,
    ylabel: str,
) -> Figure:
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    axes = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for index, (ax, design) in enumerate(zip(axes, DESIGNS, strict=True)):
        for (label, curve), style in zip(
            curves.items(), ["--", "-", "-.", ":"], strict=False
        ):
            ax.plot(x, curve[index], style, label=label)
        ax.set(title=design, xscale="log" if xlabel == "n" else "linear")
    axes[0].legend()
    figure.supxlabel(xlabel)
    figure.supylabel(ylabel)
    return figure
