"""Shapes, principal components, signs, and elliptical samples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..._errors import RankDeficientError
from ..._input.keywords import suggest_keywords, warn_at_caller
from ..._input.options import validate_bool, validate_float, validate_integer
from ..._input.sample import Sample
from ..._input.size_checks import check_memory_limit
from ..._input.validation import (
    read_cholesky_factor,
    validate_symmetric_matrix,
    validate_vector,
)
from ..._numerics.linalg import compute_shape_matrix, whiten_rows
from ..._numerics.rows import compute_row_norms, normalize_rows
from ..._tolerances import MATRIX_ROOT_EIGENVALUE_RTOL, R_DEFAULT_SIGN_RADIUS
from ..._types import Floats, Seed
from ...estimates.covariance import compute_score_covariance
from ...estimates.score_fit import fit_center_and_shape
from ..arguments import (
    NaAction,
    ValueOrFunction,
    evaluate_vector_argument,
    match_arg,
    read_r_sample,
    read_start_factor,
)
from ..printing import (
    Printout,
    format_matrix,
    format_numbers,
    format_row_labels,
    format_vector,
)
from ..results import RArray, build_r_array
from ..scores import spatial_signs
from .common import format_cells, format_column_names, parse_solver_keywords

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MATRIX_TITLES = {  # of the outer and the inner matrix
    "identity": ("regular covariance matrix", "regular covariance matrix"),
    "sign": ("SCOV", "Tyler's shape matrix"),
    "symmsign": ("TCOV", "Duembgen's shape matrix"),
    "rank": ("RCOV", "rank shape matrix"),
}


def _estimate_titled_matrix(
    sample: Sample,
    score: str,
    estimate: str,
    location: ValueOrFunction,
    options: dict[str, Any],
) -> tuple[Floats, str]:
    """Return the score covariance ("outer") or shape ("inner"), and R's name for it."""
    score = match_arg(score, tuple(_MATRIX_TITLES))
    is_inner = match_arg(estimate, ("outer", "inner"), "estimate") == "inner"
    outer_title, inner_title = _MATRIX_TITLES[score]
    center = evaluate_vector_argument(location, sample, "location")
    if center is not None and score in ("symmsign", "rank"):
        warn_at_caller(f"location is ignored, since the {score} score needs none.")
        center = None
    solver_options = parse_solver_keywords(options, "steps", "init")
    if score == "identity" or not is_inner:
        covariance = compute_score_covariance(sample, score, center, solver_options)
        return covariance, outer_title
    start_factor = read_start_factor(options.get("init"), sample)
    fit = fit_center_and_shape(
        sample, score, center, None, solver_options, start_factor=start_factor
    )
    return compute_shape_matrix(fit.factor, "trace"), inner_title


def mv_shape_est(
    X: ArrayLike,
    score: str = "identity",
    estimate: str = "outer",
    location: ArrayLike | None = None,
    na_action: NaAction = "fail",
    **options: Any,
) -> Floats:
    """Covariance of "identity", "sign", "symmsign" or "rank" scores, or their shape.

    The "inner" shapes have trace p. Further keywords are passed to the estimator:
    `eps`, `maxiter`, `init` and `steps`.
    """
    return _estimate_titled_matrix(
        read_r_sample(X, na_action), score, estimate, location, options
    )[0]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MvPCA:
    """R's ``mvPCA``. The eigenvalues sum to p, and the scores are not centred."""

    EigenV: Floats
    loadings: Floats
    scores: Floats
    dname: str
    method: str
    n_obs: int
    p: int
    _variables: list[str]

    @property
    def _components(self) -> list[str]:
        return [f"Comp.{j + 1}" for j in range(self.p)]

    def __str__(self) -> str:
        return (
            f"PCA for {self.dname} based on {self.method} \n\n"
            "Standardized eigenvalues:\n"
            f"{format_vector(self.EigenV, self._components)}\n\n"
            f" {self.p} variables and {self.n_obs} observations."
        )

    __repr__ = __str__

    def summary(
        self, loadings: bool = False, cutoff: float = 0.1, digits: int = 3
    ) -> Printout:
        """The proportions of variation and, optionally, the loadings above `cutoff`."""
        proportions = self.EigenV / self.p
        rows = ["Proportion of Variation", "Cumulative Proportion"]
        table = format_matrix(
            [proportions, proportions.cumsum()], rows, self._components
        )
        text = f"Importance of components:\n{table}"
        if validate_bool("loadings", loadings):
            cells = np.array(format_numbers(self.loadings.round(digits)))
            cells[np.abs(self.loadings).ravel() < cutoff] = " " * max(map(len, cells))
            rows = self._variables or format_row_labels(self.p)
            text += f"\n\nLoadings:\n{format_cells([*cells], rows, self._components)}"
        return Printout(text)

    def predict(self, newdata: ArrayLike | None = None) -> Floats:
        """The scores of new rows, whose columns are matched by position."""
        if newdata is None:
            return self.scores
        sample = read_r_sample(newdata, "fail")
        if sample.p != self.p:
            raise ValueError(f"newdata has {sample.p} columns, but X had {self.p}.")
        return sample.values @ self.loadings

    def screeplot(
        self,
        npcs: int = 10,
        type: str = "barplot",
        main: str = "",
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot the first proportions of variation, as "barplot" or "lines"."""
        from ...plot.matrices import draw_scree_plot

        shown = slice(validate_integer("npcs", npcs, 1))
        draw_bars = match_arg(type, ("barplot", "lines"), "type") == "barplot"
        proportions = self.EigenV[shown] / self.p
        texts = {"title": main, "ylabel": "Proportion of variation"}
        return draw_scree_plot(
            proportions, self._components[shown], draw_bars, ax, **texts
        )

    def plot(self, main: str = "", **options: Any) -> "Axes":
        """The `screeplot`."""
        return self.screeplot(main=main, **options)


def mvPCA(
    X: ArrayLike,
    score: str = "identity",
    estimate: str = "outer",
    na_action: NaAction = "fail",
    **options: Any,
) -> MvPCA:
    """Principal components of a matrix of `mv_shape_est`."""
    from scipy.linalg import eigh

    sample = read_r_sample(X, na_action)
    location = options.pop("location", None)
    matrix, name = _estimate_titled_matrix(sample, score, estimate, location, options)
    if not matrix.any():
        raise RankDeficientError("X is constant, so it has no principal components.")
    # R uses the same LAPACK driver, so the eigenvectors usually have R's signs.
    values, vectors = eigh(matrix * (sample.p / matrix.trace()), driver="evr")
    return MvPCA(
        EigenV=np.maximum(values[::-1], 0),
        loadings=vectors[:, ::-1],
        scores=sample.values @ vectors[:, ::-1],
        dname="X",
        method=name,
        n_obs=sample.n,
        p=sample.p,
        _variables=format_column_names(sample),
    )


def spatial_sign2(
    X: ArrayLike,
    center: ArrayLike = True,
    shape: ArrayLike = True,
    eps_S: float = R_DEFAULT_SIGN_RADIUS,
    na_action: NaAction = "fail",
    **options: float,
) -> RArray:
    """Spatial signs, which shrink to zero within `eps_S` of the centre."""
    values = read_r_sample(X, na_action).values
    solver_options = parse_solver_keywords(options)
    radius = validate_float("eps_S", eps_S, 0)
    signs = spatial_signs(
        values, center, shape, eps=solver_options.tol, maxiter=solver_options.max_iter
    )
    if values.shape[1] == 1:
        return signs
    center = signs.attributes["center"]
    shape = signs.attributes["shape"]
    lengths = compute_row_norms(whiten_rows(values - center, np.linalg.cholesky(shape)))
    shrunk = signs * np.minimum(lengths / radius, 1)[:, None]
    return build_r_array(shrunk, center=center, shape=shape)


def _compute_symmetric_root(matrix: Floats, name: str) -> Floats:
    """Return the symmetric square root of the positive semidefinite `matrix`."""
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -MATRIX_ROOT_EIGENVALUE_RTOL * values[-1]:
        raise ValueError(f"{name} has a negative eigenvalue, and so no square root.")
    root: Floats = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return root


@suggest_keywords
def affine_trans(
    X: ArrayLike,
    A: ArrayLike | None = None,
    b: ArrayLike | None = None,
    A_sqrt: bool = False,
    na_action: NaAction = "fail",
) -> Floats:
    """Each row x as ``A x + b``; with `A_sqrt`, by the symmetric root of `A`."""
    sample = read_r_sample(X, na_action)
    matrix = np.eye(sample.p) if A is None else read_r_sample(A, "fail").values
    if matrix.shape != (sample.p, sample.p):
        raise ValueError(f"A must be {sample.p} x {sample.p}, not {matrix.shape}.")
    if validate_bool("A_sqrt", A_sqrt):
        matrix = _compute_symmetric_root(
            validate_symmetric_matrix(matrix, sample, "A"), "A"
        )
    shift = evaluate_vector_argument(b, sample, "b")
    return sample.values @ matrix.T + (0 if shift is None else shift)


@suggest_keywords
def runifsphere(n: int, p: int, *, rng: Seed = None) -> Floats:
    """Draw `n` points uniformly from the unit sphere in `p` dimensions."""
    size = validate_integer("n", n, 1), validate_integer("p", p, 2)
    check_memory_limit(size, "The sample", "Use a smaller n.")
    check_memory_limit(size, "The sample", "Draw it in parts.")
    return normalize_rows(np.random.default_rng(rng).standard_normal(size))


@suggest_keywords
def rmvpowerexp(
    n: int,
    Location: ArrayLike | None = None,
    Scatter: ArrayLike | None = None,
    Beta: float = 1,
    *,
    rng: Seed = None,
) -> Floats:
    """Draw from the power exponential distribution, which is normal for ``Beta=1``.

    The density falls as ``exp(-d**(2 * Beta) / 2)`` with the Mahalanobis distance d.
    """
    sized_argument = Scatter if Location is None else Location
    if sized_argument is None:
        raise ValueError("Give Location or Scatter, to set the number of columns.")
    p = len(np.atleast_1d(sized_argument))
    template = Sample(np.empty((0, p)), "the distribution")  # fixes the dimension
    center = np.zeros(p)
    if Location is not None:
        center = validate_vector(Location, template, "Location")
    factor = np.eye(p)
    if Scatter is not None:
        factor = read_cholesky_factor(Scatter, template, "Scatter")
    power = 1 / (2 * validate_float("Beta", Beta, 0))
    generator = np.random.default_rng(rng)
    directions = runifsphere(n, p, rng=generator)
    # The radius is G**power, for G gamma of shape a = p * power and scale 2. G would
    # underflow for a large Beta, so draw it as a gamma of shape a + 1 times U**(1/a).
    size = (len(directions), 1)
    radii = generator.gamma(p * power + 1, 2, size) ** power
    radii *= generator.random(size) ** (1 / p)
    return center + radii * directions @ factor.T
