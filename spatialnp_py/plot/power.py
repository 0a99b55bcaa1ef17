"""The power curve of a planned study."""

import numpy as np
from matplotlib.axes import Axes

from ..inference.power import PowerAnalysis
from .drawing import escape_mathtext, get_or_create_axes


def power_curve(
    analysis: PowerAnalysis, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot power against sample size, with bars of two Monte Carlo standard errors.

    Parameters
    ----------
    analysis : PowerAnalysis
        From `location_power` or `location_sample_size`.
    label : str, optional
        The curve's name in a legend, to compare several on the same axes.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = get_or_create_axes(ax)
    sample_sizes, power, standard_errors = analysis.curve.T
    legend_label = None if label is None else escape_mathtext(label)
    error_bars = ax.errorbar(
        sample_sizes,
        power,
        2 * standard_errors,
        marker="o",
        markersize=3,
        label=legend_label,
    )
    if np.ndim(analysis.n) == 0:
        ax.axvline(analysis.n, color=error_bars[0].get_color(), linestyle=":")
    ax.set(xlabel="Rows in a group, pairs or blocks", ylabel="Power", ylim=(0, 1.02))
    if label is not None:
        ax.legend(loc="lower right")
    return ax
