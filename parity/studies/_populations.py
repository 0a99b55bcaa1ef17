"""The distributions of the simulation studies. All but "skewed" are symmetric."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ELLIPTICAL = ("normal", "t3", "Cauchy")
TIED = ("five-level", "rounded")

_TAIL_DF = {"t3": 3, "Cauchy": 1, "rounded": 3}
_MEASUREMENT_MODELS: dict[str, Callable[[Floats], Floats]] = {
    "five-level": lambda z: np.clip(np.round(z), -2, 2),
    "rounded": lambda z: np.round(2 * z) / 2,
    "sparse": lambda z: np.trunc(z / 1.2),  # about three values in four are zero
    "skewed": np.exp,
}


def draw_latent_samples(
    population: str,
    rng: np.random.Generator,
    shape: tuple[int, int, int],
    correlation: float = 0.5,
) -> Floats:
    """Draw equicorrelated elliptical samples; `shape` is (sample_count, n, p)."""
    rows = rng.standard_normal(shape)
    if correlation:
        rows *= (1 - correlation) ** 0.5
        rows += correlation**0.5 * rng.standard_normal((*shape[:2], 1))
    if population in _TAIL_DF:
        df = _TAIL_DF[population]
        rows /= np.sqrt(rng.chisquare(df, (*shape[:2], 1)) / df)
    if population == "near centre":  # shrink each row with probability 0.2
        rows *= np.where(rng.random((*shape[:2], 1)) < 0.2, 0.1, 1)
    return rows


def apply_measurement_model(population: str, rows: Floats) -> Floats:
    """Round or transform latent `rows` to the population's observed values."""
    if population not in _MEASUREMENT_MODELS:
        return np.asarray(rows)
    return _MEASUREMENT_MODELS[population](rows)


def draw_population_samples(
    population: str,
    rng: np.random.Generator,
    shape: tuple[int, int, int],
    correlation: float = 0.5,
) -> Floats:
    """Draw observed samples whose latent columns have the common `correlation`."""
    latent_samples = draw_latent_samples(population, rng, shape, correlation)
    return apply_measurement_model(population, latent_samples)
