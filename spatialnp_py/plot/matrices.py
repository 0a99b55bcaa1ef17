"""Scatter plot matrices and the scree plot of the R-compatible interface."""

import textwrap
from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .._input.sample import Sample
from .._numerics.rows import compute_row_norms
from .._types import Floats
from .drawing import escape_mathtext, get_or_create_axes

_Style: TypeAlias = dict[str, Any]  # keywords for matplotlib

_MAX_PANELS = 400
_AXIS_MARGIN = 0.04  # a fraction of the data range, as in R's graphics
_PANEL_INCHES = 1.6  # a larger grid enlarges the figure
_MAX_FIGURE_INCHES = 16
_LABEL_LINE_LENGTH = 16  # in characters
_LABEL_WIDTH_FRACTION = 0.95  # of a panel before the layout, which enlarges it
_MAX_SCREE_AXIS_CHARACTERS = 55  # longer tick labels, in total, are rotated


class StyledEllipsoid(NamedTuple):
    """The set of points ``center + factor @ u`` with ``norm(u) <= 1``."""

    name: str
    center: Floats  # (p,)
    factor: Floats  # (p, p)
    line_style: _Style
    marker_style: _Style


def draw_ellipsoid_matrix(
    ellipsoids: Sequence[StyledEllipsoid],
    rows: Floats | None,
    labels: Sequence[str],
    *,
    point_style: _Style,
    limits_include_rows: bool,
    n_points: int,
    square: bool,
    panel_spacing: float,
    bottom_margin: float,
    label_size: float,
    legend_anchor: Sequence[float | None] | None,
    legend_size: float,
    title: str | None,
) -> Figure:
    """Draw `rows` (n, p) and the projected ellipsoids for each pair of variables.

    `panel_spacing`, `bottom_margin` and `legend_anchor` are fractions of the figure.
    Each outline has `n_points` vertices.
    """
    p = len(labels)
    figure, axes = _create_panel_grid(p, p, min_size=(7, 7.5))
    figure.set_layout_engine(
        "constrained",
        wspace=panel_spacing,
        hspace=panel_spacing,
        rect=(0, bottom_margin, 1, 1 - bottom_margin),
    )
    angles = np.linspace(0, 2 * np.pi, n_points)
    unit_circle = np.array([np.cos(angles), np.sin(angles)])
    for y_index, x_index in permutations(range(p), 2):
        ax = axes[y_index, x_index]
        columns = [x_index, y_index]
        if rows is not None:
            ax.plot(*rows[:, columns].T, linestyle="none", **point_style)
        for ellipsoid in ellipsoids:
            _draw_projection(ax, ellipsoid, columns, unit_circle)

    limits = _compute_axis_limits(ellipsoids, rows if limits_include_rows else None)
    for ax, label, limit in zip(axes.diagonal(), labels, limits, strict=True):
        ax.set(xlim=limit, ylim=limit)
        _draw_panel_name(ax, label, label_size)
    plt.setp(axes, box_aspect=1 if square else None)
    if legend_anchor is not None:
        figure.legend(
            *axes[0, 1].get_legend_handles_labels(),
            loc="lower center",
            bbox_to_anchor=legend_anchor,
            fontsize=legend_size,
            frameon=False,
        )
    if title:
        figure.suptitle(escape_mathtext(title))
    _shrink_panel_names(figure)
    return figure


def draw_cross_scatter_matrix(
    x: Sample, y: Sample, panel_spacing: tuple[float, float], point_style: _Style
) -> Figure:
    """Plot each labelled column of `y` against each labelled column of `x`.

    In a grid, the panel of a column against itself shows its name instead.
    """
    assert x.columns is not None
    assert y.columns is not None
    figure, axes = _create_panel_grid(y.p, x.p, min_size=(6.4, 4.8))
    horizontal, vertical = panel_spacing
    figure.set_layout_engine("constrained", wspace=horizontal, hspace=vertical)
    for (y_index, x_index), ax in np.ndenumerate(axes):
        x_values = x.values[:, x_index]
        y_values = y.values[:, y_index]
        name = x.columns[x_index]
        is_same = name == y.columns[y_index] and np.array_equal(x_values, y_values)
        if is_same and axes.size > 1:
            _draw_panel_name(ax, name, "large")
        else:
            ax.plot(x_values, y_values, linestyle="none", **point_style)
        ax.set_xlabel(_wrap_label(name))
        ax.set_ylabel(_wrap_label(y.columns[y_index]))
        ax.label_outer()
    figure.align_labels()
    _shrink_panel_names(figure)
    return figure


def draw_scree_plot(
    values: Floats,
    component_names: Sequence[str],
    use_bars: bool,
    ax: Axes | None,
    **texts: str,
) -> Axes:
    """Plot one value per component. `texts` are `title`, `xlabel` and `ylabel`."""
    ax = get_or_create_axes(ax)
    if use_bars:
        ax.bar(component_names, values, color="0.75", edgecolor="k")
    else:
        ax.plot(component_names, values, marker="o", color="k")
    if sum(map(len, component_names)) > _MAX_SCREE_AXIS_CHARACTERS:
        ax.tick_params(axis="x", labelrotation=90)
    ax.set(**{name: escape_mathtext(text) for name, text in texts.items()})
    return ax


def _create_panel_grid(
    row_count: int, column_count: int, min_size: tuple[float, float]
) -> tuple[Figure, NDArray[Any]]:
    """Return a figure of at least `min_size` inches, and its array of panels."""
    if row_count * column_count > _MAX_PANELS:
        raise ValueError(
            f"At most {_MAX_PANELS} panels can be drawn; got {row_count} x "
            f"{column_count}. Choose fewer variables."
        )
    size = _PANEL_INCHES * np.array([column_count, row_count])
    return plt.subplots(
        row_count,
        column_count,
        sharex="col",
        sharey="row",
        squeeze=False,
        layout="constrained",
        figsize=size.clip(min_size, _MAX_FIGURE_INCHES),
    )


def _wrap_label(label: object) -> str:
    """Return `label` as literal text, broken into lines at spaces and underscores."""
    spaced = str(label).replace("_", "_ ")
    wrapped = textwrap.fill(spaced, _LABEL_LINE_LENGTH, break_long_words=False)
    return escape_mathtext(wrapped.replace("_ ", "_"))


def _draw_panel_name(ax: Axes, name: object, size: float | str) -> None:
    """Write a variable's name in the center of its panel."""
    ax.text(
        0.5,
        0.5,
        _wrap_label(name),
        transform=ax.transAxes,
        size=size,
        ha="center",
        va="center",
        in_layout=False,
    )


def _shrink_panel_names(figure: Figure) -> None:
    """Reduce the font size of all panels' names alike, until each fits its panel."""
    names = [(text, ax) for ax in figure.axes for text in ax.texts]
    if not names:
        return
    width_ratio = max(
        text.get_window_extent().width / ax.bbox.width for text, ax in names
    )
    scale = _LABEL_WIDTH_FRACTION / max(width_ratio, _LABEL_WIDTH_FRACTION)
    for text, _ in names:
        text.set_fontsize(scale * float(text.get_fontsize()))


def _draw_projection(
    ax: Axes, ellipsoid: StyledEllipsoid, columns: list[int], unit_circle: Floats
) -> None:
    """Draw the outline and center of the projection on two `columns`.

    With A = ``factor[columns]`` and the decomposition A' = QR, the projection is the
    image of the unit disk under R', because R'R = AA'.
    """
    projected_factor = np.linalg.qr(ellipsoid.factor[columns].T).R.T
    center = ellipsoid.center[columns]
    outline = center[:, None] + projected_factor @ unit_circle
    ax.plot(*outline, label=escape_mathtext(ellipsoid.name), **ellipsoid.line_style)
    ax.plot(*center, **ellipsoid.marker_style)


def _compute_axis_limits(
    ellipsoids: Sequence[StyledEllipsoid], rows: Floats | None
) -> Floats:
    """Return (p, 2) limits that contain the ellipsoids and `rows`, with a margin."""
    extremes = []
    for ellipsoid in ellipsoids:
        half_widths = compute_row_norms(ellipsoid.factor)
        extremes += [ellipsoid.center - half_widths, ellipsoid.center + half_widths]
    if rows is not None:
        extremes.append(rows)
    points = np.vstack(extremes)
    margin = _AXIS_MARGIN * np.ptp(points, axis=0)
    return np.column_stack([points.min(axis=0) - margin, points.max(axis=0) + margin])
