"""Drawing functions shared by the plots: axes, grouped points, legends and labels."""

from collections.abc import Iterator, Sequence
from itertools import cycle, product
from typing import Any, NamedTuple, cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

from .._input.sample import Groups
from .._types import Floats

# Seven markers and matplotlib's ten colors give 70 distinct combinations.
MARKERS = "os^DvPX"
_LEGEND_ENTRIES_PER_COLUMN = 19
_LEGEND_PADDING_PIXELS = 8
_POINTS_PER_INCH = 72
# Candidate label positions in order of preference: the distance from the anchor in
# typographic points, and the angle from the preferred direction in degrees.
_LABEL_DISTANCES = (4, 14, 26, 40, 56)
_LABEL_ANGLES = (0, 45, -45, 90, -90, 135, -135, 180)
_LEADER_LINE_STYLE = {"arrowstyle": "-", "lw": 0.5, "color": "0.4", "shrinkA": 0}


class _LabelPosition(NamedTuple):
    collision_count: int  # overlapped obstacles, plus corners outside the axes
    distance: int  # from the anchor, in typographic points
    offset: Floats  # of the label's center from the anchor, in pixels
    box: Bbox


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    return ax


def escape_mathtext(label: object) -> str:
    """Escape dollar signs, which matplotlib would parse as mathtext."""
    return str(label).replace("$", r"\$")


def iterate_groups(
    groups: Groups | None,
) -> Iterator[tuple[object, NDArray[np.bool_] | slice]]:
    """Yield each group's level and row mask. Without groups, all rows are one group."""
    if groups is None:
        yield None, slice(None)
        return
    for code, level in enumerate(groups.levels):
        yield level, groups.codes == code


def draw_grouped_points(
    ax: Axes, points: Floats, groups: Groups | None, legend_title: object = None
) -> list[Floats]:
    """Draw `points` (n, 2) by group, with a legend; return each group's RGB color."""
    collections = []
    for (_, rows), marker in zip(iterate_groups(groups), cycle(MARKERS), strict=False):
        x, y = points[rows].T
        collections.append(ax.scatter(x, y, s=16, alpha=0.7, lw=0, marker=marker))
    if groups is not None:
        add_outside_legend(
            ax,
            handles=collections,
            labels=[escape_mathtext(level) for level in groups.levels],
            title=None if legend_title is None else escape_mathtext(legend_title),
            ncols=1 + len(collections) // _LEGEND_ENTRIES_PER_COLUMN,
        )
    return [np.ravel(collection.get_facecolor())[:3] for collection in collections]


def add_outside_legend(ax: Axes, **legend_options: Any) -> None:
    """Add a legend to the right of the axes, so that it covers no data."""
    legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), **legend_options)
    if ax.figure.get_layout_engine() is not None:
        return
    # Without a layout engine, shrink the axes by the legend's width, at most by half.
    subplot_spec = ax.get_subplotspec()
    if subplot_spec is None:
        position = ax.get_position(original=True)
    else:
        position = subplot_spec.get_position(_get_root_figure(ax))
    legend_pixels = legend.get_window_extent().width + _LEGEND_PADDING_PIXELS
    legend_width = legend_pixels / ax.figure.bbox.width
    ax.set_position(position.shrunk(max(1 - legend_width / position.width, 0.5), 1))


def annotate_points(
    ax: Axes, labels: Sequence[object], points: Floats, are_arrow_tips: bool = False
) -> None:
    """Label `points` (n, 2), greedily avoiding overlaps.

    Call this after all other drawing, because it depends on the final layout. With
    `are_arrow_tips`, labels point away from the origin and avoid the arrow shafts.
    """
    if len(points) == 0:
        return
    _get_root_figure(ax).draw_without_rendering()
    occupied = points
    if are_arrow_tips:
        occupied = np.multiply.outer(np.linspace(0.1, 1, 19), points).reshape(-1, 2)
    obstacles = [
        Bbox([pixel - 2, pixel + 2]) for pixel in ax.transData.transform(occupied)
    ]
    pixels_per_point = ax.figure.dpi / _POINTS_PER_INCH
    for label, point in zip(labels, points, strict=True):
        text = ax.annotate(
            escape_mathtext(label),
            point,
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize="small",
            in_layout=False,
            path_effects=[withStroke(linewidth=2.5, foreground=ax.get_facecolor())],
        )
        centered_box = text.get_window_extent()
        preferred_angle = np.arctan2(point[1], point[0]) if are_arrow_tips else 0.0
        position = _find_label_position(ax, centered_box, preferred_angle, obstacles)
        text.xyann = tuple(position.offset / pixels_per_point)
        obstacles.append(position.box.padded(1))
        if position.distance > _LABEL_DISTANCES[0]:
            anchor = centered_box.get_points().mean(axis=0)
            nearest_edge = np.clip(anchor, position.box.min, position.box.max)
            ax.annotate(
                "",
                point,
                (nearest_edge - anchor) / pixels_per_point,
                textcoords="offset points",
                arrowprops=_LEADER_LINE_STYLE,
            )


def _find_label_position(
    ax: Axes, centered_box: Bbox, preferred_angle: float, obstacles: list[Bbox]
) -> _LabelPosition:
    """Return the first candidate position with the fewest collisions."""
    pixels_per_point = ax.figure.dpi / _POINTS_PER_INCH
    candidates = []
    for distance, degrees in product(_LABEL_DISTANCES, _LABEL_ANGLES):
        angle = preferred_angle + np.radians(degrees)
        direction = np.array([np.cos(angle), np.sin(angle)])
        edge_to_center = np.clip(2 * direction, -1, 1) * centered_box.size / 2
        offset = distance * pixels_per_point * direction + edge_to_center
        box = centered_box.translated(*offset)
        corners_outside = 4 - ax.bbox.count_contains(box.corners())
        collision_count = box.count_overlaps(obstacles) + corners_outside
        candidates.append(_LabelPosition(collision_count, distance, offset, box))
    return min(candidates, key=lambda candidate: candidate.collision_count)


def _get_root_figure(ax: Axes) -> Figure:
    return cast(Figure, ax.get_figure(root=True))
