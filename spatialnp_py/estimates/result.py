"""The result of estimating a location or a scatter."""

from dataclasses import dataclass
from typing import NamedTuple

from .._input.sample import Sample
from .._input.validation import validate_symmetric_matrix
from .._numerics.equations import EquationSolution
from .._numerics.linalg import compute_shape_matrix, make_identity
from .._numerics.pairing import describe_lags
from .._report import Report
from .._types import Floats, Labelled, ReportSections, Shape


class ScatterFit(NamedTuple):
    """A scatter, ``factor @ factor.T``, and its center if it has one."""

    factor: Floats  # (p, p), lower triangular
    location: Floats | None  # (p,)
    n_iter: int = 0
    converged: bool = True


class LocatedScatter(NamedTuple):
    """A scatter, ``factor @ factor.T``, that always has a center."""

    factor: Floats  # (p, p), lower triangular
    location: Floats  # (p,)
    n_iter: int
    converged: bool = True


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate(Report):
    """A location and a scatter, labelled if the data were.

    Attributes
    ----------
    location : ndarray or Series of shape (n_features,), or None
        None for estimators built on differences of rows, which have no centre.
    scatter : ndarray or DataFrame of shape (n_features, n_features)
    n_iter : int
        Updates taken.
    converged : bool
        False if `max_iter` or `steps` ended the iteration first.
    n_samples : int
        Rows used, after dropping incomplete ones and those of zero weight.
    n_lags : int or None
        Each row was paired with this many on either side. None if no pair was
        left out.
    title : str
    """

    location: Labelled
    scatter: Labelled
    n_iter: int
    converged: bool
    n_samples: int
    n_lags: int | None = None
    title: str

    def _build_sections(self) -> ReportSections:
        status = "converged" if self.converged else "not converged"
        entries = {
            "Location": self.location,
            "Scatter": self.scatter,
            "Iterations": f"{self.n_iter}, {status}",
            "Pairs": describe_lags(self.n_lags),
        }
        sections = {name: entry for name, entry in entries.items() if entry is not None}
        return f"{self.title} (n = {self.n_samples})", sections


def build_estimate(
    title: str,
    sample: Sample,
    fit: EquationSolution | ScatterFit | LocatedScatter,
    *,
    location: Floats | None,
    scatter: Floats,
    lag_count: int | None,
) -> Estimate:
    """Return an `Estimate` with the labels of `sample` and the status of `fit`."""
    sample = sample.convert_columns_to_index()
    return Estimate(
        location=None if location is None else sample.label_vector(location),
        scatter=sample.label_matrix(scatter),
        n_iter=int(fit.n_iter),
        converged=bool(fit.converged),
        n_samples=sample.n,
        n_lags=lag_count,
        title=title,
    )


def get_reported_shape(shape: Shape, sample: Sample, factor: Floats) -> Floats:
    """Return the (p, p) matrix that `shape` specifies; from `factor` if estimated."""
    if not isinstance(shape, str):
        return validate_symmetric_matrix(shape, sample, "shape").copy()
    if shape == "estimate":
        return compute_shape_matrix(factor)
    return make_identity(sample.p)
