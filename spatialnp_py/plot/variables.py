"""Plots of two variables: locations with their ellipses, and signs or ranks."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .._errors import DataError
from .._input.containers import get_column_names
from .._input.group_labels import split_label_columns
from .._input.options import (
    is_inner_standardization,
    validate_choice,
    validate_float,
    validate_location_score,
)
from .._input.sample import Groups, Sample
from .._input.tables import (
    align_columns,
    align_complete_rows,
    read_numeric_table,
    read_sample,
)
from .._numerics.linalg import whiten_rows
from .._numerics.rows import compute_row_norms
from .._types import Center, Floats, Labelled, NanPolicy, Standardize
from ..estimates.location import spatial_location
from ..estimates.scores import signed_ranks, spatial_ranks, spatial_signs
from ..inference.regions import LocationEstimate, location_estimate
from .drawing import (
    add_outside_legend,
    draw_grouped_points,
    escape_mathtext,
    get_or_create_axes,
    iterate_groups,
)

_ANGLES = np.linspace(0, 2 * np.pi, 181)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SCORE_LABELS = {"sign": "Sign", "rank": "Rank", "signrank": "Signed rank"}

Variables = Sequence[int | str]


class _Ellipse(NamedTuple):
    """The curve ``center + factor @ u`` for unit vectors u."""

    center: Floats  # (2,)
    factor: Floats  # (2, 2)


def confidence_region(
    estimate: LocationEstimate,
    X: ArrayLike | None = None,
    *,
    variables: Variables = (0, 1),
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot an estimate and the projection of its confidence ellipsoid on two variables.

    Parameters
    ----------
    estimate : LocationEstimate
    X : array-like of shape (n_samples, n_features), optional
        Rows to show behind the ellipse.
    variables : pair of str or int, default=(0, 1)
        Names of the columns, or their zero-based indices.
    label : str, optional
        For the legend, where several estimates share the axes.
    ax : matplotlib.axes.Axes, optional
        Where to draw. A new figure if omitted.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from spatialnp_py import location_estimate
    >>> X = np.random.default_rng(0).standard_t(3, size=(50, 3))
    >>> confidence_region(location_estimate(X), X, variables=(0, 2)).get_ylabel()
    'x2'
    """
    if not isinstance(estimate, LocationEstimate):
        raise TypeError(
            "estimate must be a result of location_estimate; got "
            f"{type(estimate).__name__}. To plot data by group, use plot.ellipses."
        )
    fitted_variables = estimate._variables
    columns = _find_sample_columns(fitted_variables, variables)
    points = None
    if X is not None:
        sample = align_columns(read_sample(X, nan_policy="omit"), fitted_variables)
        points = sample.values[:, columns]

    ax = get_or_create_axes(ax)
    if points is not None:
        ax.scatter(points[:, 0], points[:, 1], s=14, color="0.65", lw=0)
    ellipse = _project_confidence_region(estimate, columns)
    if label:
        _draw_ellipse(ax, ellipse, label=escape_mathtext(label))
        add_outside_legend(ax)
    else:
        _draw_ellipse(ax, ellipse)
    ax.set_title(f"{100 * estimate.confidence_level:g}% confidence region")
    _label_axes(ax, fitted_variables, columns)
    return ax


def ellipses(
    X: ArrayLike,
    *,
    groups: ArrayLike | str | None = None,
    variables: Variables = (0, 1),
    kind: Literal["confidence", "shape"] = "confidence",
    level: float = 0.95,
    score: Literal["sign", "rank", "identity"] = "sign",
    nan_policy: NanPolicy = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Plot two variables, with each group's location and an ellipse around it.

    The estimates are affine equivariant, and use those two variables alone.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    groups : array-like of shape (n_samples,) or str, optional
        A group label for each row of X, or the name of the column that has them.
    variables : pair of str or int, default=(0, 1)
        Names of the columns, or their zero-based indices.
    kind : {"confidence", "shape"}, default="confidence"
        The location's confidence region, or the shape matrix, scaled to contain
        the fraction `level` of the rows.
    level : float, default=0.95
    score : {"sign", "rank", "identity"}, default="sign"
        As in `location_estimate`.
    nan_policy : {"raise", "omit"}, default="raise"
    ax : matplotlib.axes.Axes, optional
        Where to draw. A new figure if omitted.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, species = load_iris(return_X_y=True, as_frame=True)
    >>> ellipses(X, groups=species, kind="shape", level=0.5).get_title()
    'Shapes holding 50% of the rows'
    """
    validate_choice("kind", kind, ("confidence", "shape"))
    score_name = validate_location_score(score)
    level = validate_float("level", level, 0, 1)
    sample, columns, group_labels = _read_variables(X, groups, variables, nan_policy)
    pair = sample.select_columns(columns)
    fit_ellipse = (
        _fit_confidence_ellipse if kind == "confidence" else _fit_shape_ellipse
    )
    group_ellipses = []
    for group_name, row_mask in iterate_groups(group_labels):
        group_rows = pair.label_rows(pair.values[row_mask], None)
        try:
            group_ellipses.append(fit_ellipse(group_rows, level, score_name))
        except DataError as error:
            if group_labels is None:
                raise
            raise type(error)(f"In group {group_name!r}: {error}") from None

    ax = get_or_create_axes(ax)
    colors = draw_grouped_points(ax, pair.values, group_labels)
    for color, ellipse in zip(colors, group_ellipses, strict=True):
        _draw_ellipse(ax, ellipse, color=color)
    if kind == "confidence":
        ax.set_title(f"{100 * level:g}% confidence regions")
    else:
        ax.set_title(f"Shapes holding {100 * level:g}% of the rows")
    _label_axes(ax, sample, columns)
    return ax


def score_circle(
    X: ArrayLike,
    *,
    groups: ArrayLike | str | None = None,
    variables: Variables = (0, 1),
    score: Literal["sign", "rank", "signrank"] = "sign",
    standardize: Standardize = "inner",
    center: Center = "estimate",
    nan_policy: NanPolicy = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Plot the signs or ranks of two variables in the unit circle.

    An arrow points to each group's mean score. A location test measures the
    lengths of these arrows.

    Parameters
    ----------
    X, groups, variables, nan_policy, ax
        As in `ellipses`.
    score : {"sign", "rank", "signrank"}, default="sign"
        Signs lie on the circle, and ranks and signed ranks inside it.
    standardize : {"inner", "outer"}, default="inner"
        Whether the data are whitened first.
    center : {"estimate", "origin"} or pair of float, default="estimate"
        For signs and signed ranks; the null value of a one-sample test, say.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, species = load_iris(return_X_y=True, as_frame=True)
    >>> score_circle(X, groups=species, score="rank").get_xlabel()
    'Rank, sepal length (cm)'
    """
    validate_choice("score", score, tuple(_SCORE_LABELS))
    shape: Literal["estimate", "identity"] = (
        "estimate" if is_inner_standardization(standardize) else "identity"
    )
    sample, columns, group_labels = _read_variables(X, groups, variables, nan_policy)
    pair = sample.select_columns(columns)
    rows = pair.label_rows(pair.values, None)
    if score == "sign":
        scores = np.asarray(spatial_signs(rows, center=center, shape=shape))
    elif score == "signrank":
        scores = np.asarray(signed_ranks(rows, center=center, shape=shape))
    elif isinstance(center, str) and center == "estimate":
        scores = np.asarray(spatial_ranks(rows, shape=shape))
    else:
        raise ValueError(
            f'center does not apply to score="rank"; got center={center!r}. Omit it, '
            'or use score="signrank".'
        )

    ax = get_or_create_axes(ax)
    ax.plot(*_UNIT_CIRCLE.T, color="0.7", lw=0.8, zorder=0)
    colors = draw_grouped_points(ax, scores, group_labels)
    for color, (_, row_mask) in zip(colors, iterate_groups(group_labels), strict=True):
        ax.quiver(
            0, 0, *scores[row_mask].mean(axis=0),
            angles="xy", scale_units="xy", scale=1, width=0.01, color=color,
        )  # fmt: skip
    ax.set(aspect="equal", xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    _label_axes(ax, sample, columns, prefix=f"{_SCORE_LABELS[score]}, ")
    return ax


def _project_confidence_region(
    estimate: LocationEstimate, columns: list[int]
) -> _Ellipse:
    """Project the confidence ellipsoid on two `columns`.

    The projection of x' C^-1 x <= c is the ellipse with the same critical value c and
    the 2 x 2 submatrix of the covariance C.
    """
    covariance = np.asarray(estimate.covariance)[np.ix_(columns, columns)]
    factor = np.linalg.cholesky(estimate.critical_value * covariance)
    return _Ellipse(np.asarray(estimate.location)[columns], factor)


def _fit_confidence_ellipse(rows: Labelled, level: float, score: Any) -> _Ellipse:
    """Return the confidence region for the location of `rows` (n, 2)."""
    estimate = location_estimate(rows, score=score, confidence_level=level)
    return _project_confidence_region(estimate, [0, 1])


def _fit_shape_ellipse(rows: Labelled, level: float, score: Any) -> _Ellipse:
    """Return the contour at the `level` quantile of the Mahalanobis distances."""
    fit = spatial_location(rows, score="signrank" if score == "rank" else score)
    center = np.asarray(fit.location)
    factor = np.linalg.cholesky(fit.scatter)
    distances = compute_row_norms(whiten_rows(np.asarray(rows) - center, factor))
    return _Ellipse(center, factor * np.quantile(distances, level))


def _draw_ellipse(
    ax: Axes, ellipse: _Ellipse, color: Floats | None = None, label: str | None = None
) -> None:
    outline = ellipse.center + _UNIT_CIRCLE @ ellipse.factor.T
    (line,) = ax.plot(*outline.T, lw=1.5, color=color, label=label)
    ax.fill(*outline.T, color=line.get_color(), alpha=0.15, lw=0)
    ax.plot(*ellipse.center, marker="+", markersize=9, color=line.get_color())


def _read_variables(
    X: ArrayLike, groups: ArrayLike | str | None, variables: Variables, nan_policy: str
) -> tuple[Sample, list[int], Groups | None]:
    """Return the complete rows, the indices of `variables` in them, and the groups."""
    table, (group_labels,) = split_label_columns(X, groups=groups)
    names = get_column_names(table)
    if names and all(isinstance(variable, str) for variable in variables):
        # Drop the other columns, which may hold text or missing values.
        selected = [
            names[index] for index in _find_columns(names, len(names), variables)
        ]
        if isinstance(table, dict):
            table = {name: table[name] for name in selected}
        else:
            table = table[selected]
    sample = read_numeric_table(table, "X")
    if group_labels is None:
        (sample,) = align_complete_rows([sample], nan_policy)
    else:
        sample, group_labels = align_complete_rows([sample, group_labels], nan_policy)
    return sample, _find_sample_columns(sample, variables), group_labels


def _find_sample_columns(sample: Sample, variables: Variables) -> list[int]:
    names = [] if sample.columns is None else list(sample.columns)
    return _find_columns(names, sample.p, variables)


def _find_columns(
    names: Sequence[Hashable], column_count: int, variables: Variables
) -> list[int]:
    """Return the indices of the two `variables`, each given by name or by index."""
    requested: list[object] = [variables] if np.isscalar(variables) else [*variables]
    for position, variable in enumerate(requested):
        if isinstance(variable, str) and variable in names:
            requested[position] = names.index(variable)
    valid_indices = [index for index in range(column_count) if index in requested]
    if len(requested) != 2 or len(valid_indices) != 2:
        raise ValueError(
            f"variables must be two different columns of the {column_count}, by name "
            f"or zero-based index; got {variables!r}."
        )
    return sorted(valid_indices, key=requested.index)


def _label_axes(ax: Axes, sample: Sample, columns: list[int], prefix: str = "") -> None:
    if sample.columns is None:
        names = [f"x{index}" for index in columns]
    else:
        names = [escape_mathtext(sample.columns[index]) for index in columns]
    ax.set(xlabel=prefix + names[0], ylabel=prefix + names[1])
