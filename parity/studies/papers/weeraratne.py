"""Weeraratne, Hunt and Kurz (2025), Tables 1 to 5, on the paper's own samples."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.covariance import ledoit_wolf

import spatialnp_py as snp
from parity.studies._report import StudyReport, require
from parity.studies.papers import _stream
from parity.studies.papers._published import load_published_table
from spatialnp_py._types import Floats
from spatialnp_py.simulate import cosine_error, overdispersion

METHODS: dict[str, Callable[[Floats], Floats]] = {
    "S": partial(np.cov, rowvar=False),
    "LW": lambda X: ledoit_wolf(X)[0],
    **{
        kind.upper(): partial(snp.pdc_covariance, kind=kind)
        for kind in ("pdc", "spdc", "lspdc", "maxpdc", "rpdc")
    },
}
DIGITS = {"overdispersion": 6, "share": 5, "cosine error": 5}
_TABULATED_SIZES = (3, 5, 10, 20)  # the agreement table counts every size


def compute_error_measures(n_samples: int) -> pd.DataFrame:
    """Return the first component's measures (rows) for each method (columns)."""
    true_eigenvalues, true_eigenvectors = np.linalg.eigh(
        _stream.generate_population_covariance()
    )
    true_share = true_eigenvalues[-1] / true_eigenvalues.sum()
    samples = _stream.generate_samples(n_samples)
    size = {"n_samples": n_samples, "n_features": _stream.N_FEATURES}
    measures = {}
    for name, estimate in METHODS.items():
        eigenvalues, eigenvectors = np.linalg.eigh([estimate(X) for X in samples])
        pooled_share = eigenvalues[:, -1].sum() / eigenvalues.sum()
        measures[name] = {
            "overdispersion": overdispersion(pooled_share, true_share, **size),
            "share": 100 * pooled_share,
            "cosine error": np.mean(
                cosine_error(eigenvectors[..., -1], true_eigenvectors[:, -1])
            ),
            "mean share": 100 * np.mean(eigenvalues[:, -1] / eigenvalues.sum(axis=1)),
        }
    return pd.DataFrame(measures)


def write_report(report: StudyReport) -> None:
    results = pd.concat(
        {n: compute_error_measures(n) for n in range(3, 21)}
    ).swaplevel()
    _write_tables(report, results)
    _save_figure(report, results)


def _write_tables(report: StudyReport, results: pd.DataFrame) -> None:
    """Write each measure, with the published value in parentheses where it differs."""
    published = load_published_table("weeraratne").set_index(["measure", "n"])
    summary_rows = []
    for measure, digits in DIGITS.items():
        actual = results.xs(measure).to_numpy()
        expected = published.xs(measure).to_numpy()
        agrees = np.abs(actual - expected) <= 0.51 * 10.0**-digits
        # For fewer than 10 rows, the paper's cosine error counts flipped signs.
        is_comparable = (results.xs(measure).index >= 10) | (measure != "cosine error")
        require(agrees[is_comparable].all(), f"the {measure} differs from the paper's")
        summary_rows.append([measure, f"{agrees.sum()} of {agrees.size}"])
        rows = [[str(n)] for n in results.xs(measure).index]
        for (row, column), value in np.ndenumerate(actual):
            cell = f"{value:.{digits}f}"
            if not agrees[row, column]:
                cell += f" ({expected[row, column]:.{digits}f})"
            rows[row].append(cell)
        rows = [row for row in rows if int(row[0]) in _TABULATED_SIZES]
        table_name = f"pdc-{measure.split()[0]}"
        report.write_table("papers.md", table_name, ["n", *METHODS], rows)
    header = ["Measure", "Cells equal to the last printed digit"]
    report.write_table("papers.md", "pdc-agreement", header, summary_rows)


def _save_figure(report: StudyReport, results: pd.DataFrame) -> None:
    eigenvalues = np.linalg.eigvalsh(_stream.generate_population_covariance())
    titles = {
        "share": "Pooled share (%), as in the paper",
        "mean share": "Mean of each sample's share (%)",
        "cosine error": "Mean cosine error",
    }
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    axes = figure.subplots(1, 3)
    for ax, (measure, title) in zip(axes, titles.items(), strict=True):
        for method in ("S", "LW", "SPDC", "LSPDC", "MAXPDC", "RPDC"):
            style = (
                "--" if method in ("LSPDC", "MAXPDC") else "-"
            )  # overlap other curves
            ax.plot(results.xs(measure)[method], style, label=method)
        ax.set(title=title, xlabel="n", xticks=[5, 10, 15, 20])
    for ax in axes[:2]:
        ax.axhline(100 * eigenvalues[-1] / eigenvalues.sum(), color="k", linestyle=":")
        ax.set_ylim(55, 90)
    axes[2].legend()
    report.save_figure("pdc-replay", figure)
