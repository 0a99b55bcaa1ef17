"""Koch, Winderbaum and Naito (2022), section 4.3: the athletes and wine data."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_wine

import spatialnp_py as snp
from parity.studies._report import StudyReport, require
from parity.studies.papers._published import load_published_table
from spatialnp_py import plot
from spatialnp_py.simulate import axis_angle

METHODS: dict[str, dict[str, Any]] = {
    "S": {"score_type": "identity", "center": "mean"},
    "sign": {"score_type": "sign", "center": "mean"},
    "rank": {"score_type": "rank", "center": "mean"},
    "tau": {"score_type": "symmsign", "center": "mean"},
    "Spearman": {"score_type": "spearman", "center": "mean"},
    "sign-median": {"score_type": "sign", "center": "median"},
    "sign-spatial": {"score_type": "sign", "center": "spatial_median"},
}
PUBLISHED_CORRELATIONS = (0, 0.53, 0.16, 0.17, 0.16, 0.56, 0.97)
# The paper's medians had not converged, so these methods are not required to agree.
_MEDIAN_METHODS = {"sign-median", "sign-spatial"}
_MAX_ANGLE_ERROR = 0.01  # degrees; the paper prints smaller angles as 0
_MAX_CORRELATION_ERROR = 0.005


def load_dataset(name: str) -> tuple[pd.DataFrame, "pd.Series[Any]"]:
    """Return the measurements and groups of "athletes" or "wine"."""
    if name == "wine":
        wine = load_wine(as_frame=True)
        return wine.data, (wine.target + 1).rename("cultivar")
    athletes = pd.read_csv(Path(__file__).parents[3] / "tests/data/athletes.csv")
    return athletes.iloc[:, :11], athletes["sex"]


def fit_all_methods(name: str) -> dict[str, snp.SphericalPCA]:
    X, _ = load_dataset(name)
    return {
        method: snp.SphericalPCA(**options).fit(X)
        for method, options in METHODS.items()
    }


def compute_score_correlation(model: snp.SphericalPCA, X: pd.DataFrame) -> float:
    """Return the absolute correlation of the first two component scores."""
    correlations = np.asarray(np.corrcoef(model.transform(X)[:, :2].T))
    return float(abs(correlations[0, 1]))


def write_report(report: StudyReport) -> None:
    fits = {name: fit_all_methods(name) for name in ("athletes", "wine")}
    _write_angle_table(report, fits)
    _write_correlation_table(report, fits["wine"])
    _save_figures(report, fits)


def _write_angle_table(
    report: StudyReport, fits: dict[str, dict[str, snp.SphericalPCA]]
) -> None:
    rows = []
    for _, published_rows in load_published_table("koch_data").groupby(
        ["a", "b"], sort=False
    ):
        method_a, method_b = published_rows.iloc[0][["a", "b"]]
        cells = [f"{method_a}, {method_b}"]
        for _, published in published_rows.iterrows():
            models = fits[published["data"]]
            angles = np.asarray(
                axis_angle(
                    models[method_a].components_[:2], models[method_b].components_[:2]
                )
            )
            error = np.abs(angles - [published["first"], published["second"]]).max()
            require(
                error < _MAX_ANGLE_ERROR or {method_a, method_b} & _MEDIAN_METHODS,
                f"the angles of {method_a} and {method_b} differ from the paper's",
            )
            cells.append(f"{angles[0]:.2f} / {angles[1]:.2f}")
            cells.append(f"{published['first']:.2f} / {published['second']:.2f}")
        rows.append(cells)
    header = ["Pair", "Athletes, ours", "Printed", "Wine, ours", "Printed"]
    report.write_table("papers.md", "koch-angles", header, rows)


def _write_correlation_table(
    report: StudyReport, models: dict[str, snp.SphericalPCA]
) -> None:
    wine, _ = load_dataset("wine")
    correlations = [compute_score_correlation(model, wine) for model in models.values()]
    errors = np.abs(np.subtract(correlations, PUBLISHED_CORRELATIONS))
    for method, error in zip(METHODS, errors, strict=True):
        require(
            error < _MAX_CORRELATION_ERROR or method in _MEDIAN_METHODS,
            f"the score correlation of {method} differs from the paper's",
        )
    report.write_table(
        "papers.md",
        "koch-correlations",
        ["", *METHODS],
        [
            ["Ours", *(f"{value:.2f}" for value in correlations)],
            ["Printed", *(f"{value:.2f}" for value in PUBLISHED_CORRELATIONS)],
        ],
    )


def _save_figures(
    report: StudyReport, fits: dict[str, dict[str, snp.SphericalPCA]]
) -> None:
    for name, models in fits.items():
        report.save_figure(f"koch-{name}", _draw_score_panels(name, models))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for ax, (name, models) in zip(figure.subplots(1, 2), fits.items(), strict=True):
        plot.scree(models, n_components=5, raw=True, ax=ax).set_title(name)
    report.save_figure("koch-ratios", figure)


def _draw_score_panels(name: str, models: dict[str, snp.SphericalPCA]) -> Figure:
    X, groups = load_dataset(name)
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    shown = ["S", "rank", "tau", "sign", "sign-median", "sign-spatial"]
    for ax, method in zip(figure.subplots(2, 3).flat, shown, strict=True):
        plot.scores(models[method], X, groups=groups, ax=ax)
        ax.set(title=method, xlabel="PC1", ylabel="PC2")
        if method != "S":
            ax.legend_.remove()
    return figure
