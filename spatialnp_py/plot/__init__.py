"""Plots of fitted models. Each takes matplotlib axes and returns them.

They need matplotlib, which the ``plot`` extra includes.
"""

from .models import biplot, invariant_coordinates, outlier_map, residuals, scores, scree
from .power import power_curve
from .variables import confidence_region, ellipses, score_circle

__all__ = [
    "biplot",
    "confidence_region",
    "ellipses",
    "invariant_coordinates",
    "outlier_map",
    "power_curve",
    "residuals",
    "score_circle",
    "scores",
    "scree",
]
