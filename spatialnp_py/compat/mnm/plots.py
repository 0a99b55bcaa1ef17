"""The plots. R's graphical parameters become matplotlib's, which load on first use."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..._input.options import validate_float, validate_integer
from ..._input.sample import Sample
from ..._input.tables import align_complete_rows, read_numeric_table
from ..._input.validation import read_cholesky_factor, validate_vector
from ..._numerics.linalg import whiten_rows
from ..._numerics.rows import compute_row_norms
from ..._tolerances import MAX_ELLIPSOID_LEVEL
from ..._types import Floats, Integers, TableLike
from ..arguments import match_arg, validate_na_action
from .common import format_column_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PALETTE = (
    "k",
    "#DF536B",
    "#61D04F",
    "#2297E6",
    "#28E2E5",
    "#CD0BBC",
    "#F5C710",
    ".62",
)
_LINE_STYLES = ("", "-", "--", ":", "-.", (0, (7, 3)), (0, (2, 2, 6, 2)))
_MARKERS = "so^+xDvX*dP8HpPso^Do.osD^v"  # the nearest to R's symbols 0 to 25
_FIRST_FILLED_PCH = 15
_MARGIN_LINE_FRACTION = 0.02  # one of R's margin lines, as a fraction of the figure
_POINTS_ID = "points"  # marks the line that holds a panel's rows until they are styled
_MAX_POINT_STYLES = 256  # each is a line in every panel


# A result with a location and a matrix, or a dict that stands for R's list.
PlottedEstimate: TypeAlias = object
# R's number or matplotlib's name for a colour, line type or symbol.
RStyle: TypeAlias = int | str


def _translate_color(color: object) -> object:
    """Look up a number in R's default palette; leave other colours unchanged."""
    if isinstance(color, int | float | np.number | np.bool_):
        return _PALETTE[(int(color) - 1) % len(_PALETTE)]
    return color


def _build_line_style(col: object, lty: RStyle, lwd: float) -> dict[str, object]:
    style = lty if isinstance(lty, str) else _LINE_STYLES[lty % len(_LINE_STYLES)]
    return {"color": _translate_color(col), "linestyle": style, "linewidth": lwd}


def _build_marker_style(
    col: object = 1, pch: RStyle = 1, cex: float = 1, **style: object
) -> dict[str, object]:
    if not isinstance(pch, str):
        style.setdefault("fillstyle", "full" if pch >= _FIRST_FILLED_PCH else "none")
        pch = _MARKERS[int(pch) % len(_MARKERS)]
    return {
        "color": _translate_color(col),
        "marker": pch,
        "markersize": 4 * cex,
        **style,
    }


class _PointStyle(NamedTuple):
    indices: Integers  # of the plotted rows that have this style
    properties: dict[str, object]  # of a matplotlib line


def _read_complete_points(**tables: object) -> list[Sample]:
    """Read tables without their incomplete rows. `index` has the row numbers."""
    samples = [read_numeric_table(table, name) for name, table in tables.items()]
    numbered = [sample._replace(index=np.arange(sample.n)) for sample in samples]
    return align_complete_rows(numbered, validate_na_action("omit"))


def _read_style_vector(value: Any, name: str) -> list[Any]:
    """Return the entries of the graphical parameter `name`, a scalar or a vector.

    A Categorical stands for R's factor, whose codes count from 1.
    """
    if str(getattr(value, "dtype", "")) == "category":
        return [int(code) + 1 for code in getattr(value, "cat", value).codes]
    is_rgb = isinstance(value, tuple) and any(isinstance(v, float) for v in value)
    if np.ndim(value) == 0 or (name == "col" and is_rgb):
        return [value]
    if len(value) == 0:
        raise ValueError(f"{name} must have at least one entry; got none.")
    return [tuple(entry) if np.ndim(entry) else entry for entry in value]


def _group_point_styles(
    sample: Sample | None,
    col: object = 1,
    pch: object = 1,
    cex: object = 1,
    **line_properties: Any,
) -> list[_PointStyle]:
    """Group the rows of a result of `_read_complete_points` by their style."""
    if sample is None:
        return []
    parameters = {"col": col, "pch": pch, "cex": cex}
    vectors = [_read_style_vector(value, name) for name, value in parameters.items()]
    indices_by_style = defaultdict(list)
    for index, row_number in enumerate(np.asarray(sample.index).tolist()):
        style = tuple(vector[row_number % len(vector)] for vector in vectors)
        indices_by_style[style].append(index)
    if len(indices_by_style) > _MAX_POINT_STYLES:
        raise ValueError(
            f"col, pch and cex may have at most {_MAX_POINT_STYLES} combinations; "
            f"got {len(indices_by_style)}."
        )
    return [
        _PointStyle(np.array(indices), _build_marker_style(*style, **line_properties))
        for style, indices in indices_by_style.items()
    ]


def _apply_point_styles(figure: "Figure", styles: Sequence[_PointStyle]) -> None:
    """Split the line of points in each panel of `figure` into one line per style."""
    for ax in figure.axes:
        for line in [line for line in ax.lines if line.get_gid() == _POINTS_ID]:
            points = np.asarray(line.get_xydata())
            first, *others = styles
            line.set(data=points[first.indices].T, **first.properties)
            for indices, properties in others:
                (new_line,) = ax.plot(*points[indices].T, scalex=False, scaley=False)
                # The points stay below the ellipses, which were drawn after them.
                new_line.set(linestyle="none", zorder=line.zorder - 0.5)
                new_line.set(**properties)


class _EllipsoidEstimate(NamedTuple):
    name: str
    center: Floats
    factor: Floats


def _read_estimates(
    arguments: Sequence[PlottedEstimate], matrix_field: str
) -> list[_EllipsoidEstimate]:
    """Read the location and `matrix_field` of est1, est2 and est3, skipping None."""
    estimates: list[_EllipsoidEstimate] = []
    for number, argument in enumerate(arguments, 1):
        if argument is None and number > 1:
            continue
        name = f"est{number}"
        if isinstance(argument, Mapping):
            items = argument.items()
        else:
            items = getattr(argument, "__dict__", {}).items()
        fields = {key.replace(".", "_"): value for key, value in items}
        if not {"location", matrix_field} <= fields.keys():
            raise ValueError(
                f"{name} needs a location and a {matrix_field}, as in "
                f'dict(location=..., {matrix_field}=..., est_name="...").'
            )
        first = estimates[0].center if estimates else np.ravel(fields["location"])
        template = Sample(first[None], "the first location")  # fixes the dimension
        center = validate_vector(
            fields["location"], template, f"The location of {name}"
        )
        factor = read_cholesky_factor(
            fields[matrix_field], template, f"The {matrix_field} of {name}"
        )
        title = fields.get("est_name", name)
        estimates.append(_EllipsoidEstimate(title, center, factor))
    if len(estimates[0].center) < 2:
        raise ValueError("Ellipses need at least two variables; est1 has one.")
    return estimates


def _read_points(X: ArrayLike | None, estimate: _EllipsoidEstimate) -> Sample | None:
    if X is None:
        return None
    (sample,) = _read_complete_points(X=X)
    if sample.p != len(estimate.center):
        raise ValueError(
            f"X has {sample.p} columns, but the estimates have {len(estimate.center)}."
        )
    return sample


def _compute_confidence_radius(
    estimate: _EllipsoidEstimate, _: Sample | None, level: float
) -> float:
    """Return the square root of the `level` quantile of chi2(p)."""
    level = validate_float("level", level, 0, MAX_ELLIPSOID_LEVEL)
    return float(special.chdtri(len(estimate.center), 1 - level) ** 0.5)


def _compute_shape_radius(
    estimate: _EllipsoidEstimate, sample: Sample | None, level: float
) -> float:
    """Return the Mahalanobis radius that contains the fraction `level` of `sample`.

    Without a sample, `level` is the radius for the shape scaled to determinant 1.
    """
    if sample is None:
        geometric_mean_scale = np.exp(np.log(estimate.factor.diagonal()).mean())
        return float(validate_float("level", level, 0) / geometric_mean_scale)
    whitened = whiten_rows(sample.values - estimate.center, estimate.factor)
    squared_distances = compute_row_norms(whitened) ** 2
    level = validate_float("level", level, 0, 1)
    return float(np.quantile(squared_distances, level) ** 0.5)


def _recycle_style(style: Any) -> Iterator[Any]:
    """Repeat a scalar or a sequence without end, as R recycles vectors."""
    return cycle([style] if np.isscalar(style) else style)


def _build_ellipsoid_plot_function(
    name: str,
    matrix_field: str,
    compute_radius: Callable[[_EllipsoidEstimate, Sample | None, float], float],
    level: float,
    docstring: str,
) -> Callable[..., "Figure"]:
    """Build `plotMvloc` or `plotShape`, which differ only in matrix and radius."""

    def plot(
        est1: PlottedEstimate,
        est2: PlottedEstimate = None,
        est3: PlottedEstimate = None,
        X: ArrayLike | None = None,
        alim: str | None = None,
        color_ell: object = (2, 3, 4),
        color_points: object = "0.5",
        lty_ell: RStyle | Sequence[RStyle] = (1, 1, 1),
        pch_ell: RStyle | Sequence[RStyle] = (16, 16, 16),
        lwd_ell: float | Sequence[float] = (1, 1, 1),
        cex_ell: float | Sequence[float] = (1, 1, 1),
        pch_points: RStyle = 1,
        level: float = level,
        npoints: int = 100,
        x_legend: float | None = 0.5,
        y_legend: float | None = 0.0,
        cex_legend: float = 1,
        pty: str = "s",
        gap: float = 1,  # R's name for the spacing of the panels
        oma_bottom: float = 5,
        labels: Sequence[str] | None = None,
        cex_labels: float = 2,
        main: str | None = None,
        **graphical: Any,
    ) -> "Figure":
        from ...plot.matrices import StyledEllipsoid, draw_ellipsoid_matrix

        estimates = _read_estimates((est1, est2, est3), matrix_field)
        p = len(estimates[0].center)
        sample = _read_points(X, estimates[0])
        if labels is None:
            labels = format_column_names(sample or Sample(np.empty((0, p))), "var ")
        if len(labels) != p:
            raise ValueError(f"labels must hold {p} names, not {len(labels)}.")
        styles = map(_recycle_style, (color_ell, lty_ell, lwd_ell, pch_ell, cex_ell))
        ellipsoids = [
            StyledEllipsoid(
                estimate.name,
                estimate.center,
                estimate.factor * compute_radius(estimate, sample, level),
                line_style=_build_line_style(color, lty, lwd),
                marker_style=_build_marker_style(color, pch, cex),
            )
            for estimate, color, lty, lwd, pch, cex in zip(
                estimates, *styles, strict=False
            )
        ]
        limits = match_arg(alim or "both", ("both", "ellipses"), "alim")
        legend_anchor = None
        if x_legend is not None and y_legend is not None:
            legend_anchor = (x_legend, y_legend)
        point_styles = _group_point_styles(
            sample, col=color_points, pch=pch_points, **graphical
        )
        figure = draw_ellipsoid_matrix(
            ellipsoids,
            None if sample is None else sample.values,
            labels,
            point_style={"gid": _POINTS_ID},
            limits_include_rows=limits == "both",
            n_points=validate_integer("npoints", npoints, 3),
            square=match_arg(pty, ("s", "m"), "pty") == "s",
            panel_spacing=gap * _MARGIN_LINE_FRACTION,
            bottom_margin=oma_bottom * _MARGIN_LINE_FRACTION,
            label_size=7 * cex_labels,
            legend_anchor=legend_anchor,
            legend_size=9 * cex_legend,
            title=main,
        )
        _apply_point_styles(figure, point_styles)
        return figure

    plot.__name__ = plot.__qualname__ = name
    plot.__doc__ = docstring
    return plot


plotMvloc = _build_ellipsoid_plot_function(
    "plotMvloc",
    "vcov",
    _compute_confidence_radius,
    0.95,
    """Plot up to three locations with their confidence ellipsoids, pair by pair.

    An estimate is a result, or a dict with `location`, `vcov` and `est_name`.
    Colours, line types and symbols are R's numbers or matplotlib's names. `x_legend`
    and `y_legend` are fractions of the figure, which is returned.
    """,
)
plotShape = _build_ellipsoid_plot_function(
    "plotShape",
    "scatter",
    _compute_shape_radius,
    0.5,
    """Plot up to three shapes, each drawn to hold the fraction `level` of `X`.

    An estimate is a dict with `location`, `scatter` and `est_name`. Without `X`,
    `level` is the radius at determinant 1. The rest is as in `plotMvloc`.
    """,
)


def pairs2(
    x: TableLike,
    y: TableLike,
    mars: Sequence[float] = (4, 4, 0.1, 0.1),
    **graphical: Any,
) -> "Figure":
    """Plot each column of `y` against each column of `x`.

    Further keywords are R's `col`, `pch` and `cex`, or those of a matplotlib line.
    R's three may have a value for each row, or fewer values, which are recycled.
    """
    from ...plot.matrices import draw_cross_scatter_matrix

    x_sample, y_sample = (
        table._replace(columns=np.array(format_column_names(table, table.name)))
        for table in _read_complete_points(x=x, y=y)
    )
    bottom, left, top, right = mars
    horizontal_spacing = _MARGIN_LINE_FRACTION / 4 * (left + right)
    vertical_spacing = _MARGIN_LINE_FRACTION / 4 * (bottom + top)
    point_styles = _group_point_styles(x_sample, **graphical)
    figure = draw_cross_scatter_matrix(
        x_sample,
        y_sample,
        (horizontal_spacing, vertical_spacing),
        {"gid": _POINTS_ID},
    )
    _apply_point_styles(figure, point_styles)
    return figure
