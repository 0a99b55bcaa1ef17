"""The random numbers used for the tables of Weeraratne, Hunt and Kurz (2025).

They come from the Mersenne Twister at its default seed, turned into normals
by the 256-layer ziggurat of Marsaglia and Tsang (2000).
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import islice

import numpy as np

from spatialnp_py._types import Floats

SEED = 5489
N_FEATURES = 20
N_REPLICATES = 500
_TAIL_START = 3.6541528853610088


def generate_population_covariance() -> Floats:
    """Return AA', where A holds the stream's first 400 uniforms."""
    factor = np.random.RandomState(SEED).rand(N_FEATURES, N_FEATURES)
    return factor @ factor.T


def generate_samples(n_samples: int) -> Floats:
    """Return the paper's 500 data sets with this many rows (20 at most)."""
    shape = N_REPLICATES, N_FEATURES, n_samples  # filled column by column
    noise = (
        generate_normal_stream()[: math.prod(shape)].reshape(shape).transpose(0, 2, 1)
    )
    return np.asarray(noise @ np.linalg.cholesky(generate_population_covariance()).T)


@cache
def generate_normal_stream() -> Floats:
    """Return the normals that follow the population's uniforms."""
    words = islice(_generate_words(), 2 * N_FEATURES**2, None)
    return np.fromiter(
        _generate_ziggurat_normals(words), np.float64, N_REPLICATES * N_FEATURES * 20
    )


def _generate_words() -> Iterator[int]:
    """Yield the 32-bit outputs of the Mersenne Twister."""
    state = np.random.RandomState(SEED)
    while True:
        yield from state.randint(2**32, size=4096, dtype=np.uint32).tolist()


def _compute_density(x: float) -> float:
    """Return the unnormalized standard normal density."""
    return math.exp(-x * x / 2)


def _compute_layer_edges() -> list[float]:
    """Return the 257 increasing edges of 256 layers of equal area."""
    tail = math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    area = _TAIL_START * _compute_density(_TAIL_START) + tail
    edges = [area / _compute_density(_TAIL_START), _TAIL_START]
    while len(edges) < 256:
        edges.append(
            math.sqrt(-2 * math.log(area / edges[-1] + _compute_density(edges[-1])))
        )
    return [0.0, *reversed(edges)]


def _generate_ziggurat_normals(words: Iterator[int]) -> Iterator[float]:
    def draw_uniform() -> float:
        return ((next(words) >> 5) * 2**26 + (next(words) >> 6)) / 2**53

    edges = _compute_layer_edges()
    while True:
        first_word = next(words)
        second_word = next(words)
        layer = (second_word >> 24) + 1
        inner_edge = edges[layer - 1]
        outer_edge = edges[layer]
        mantissa = (first_word >> 3) * 2**24 + second_word % 2**24  # 53 bits
        z = (mantissa / 2**52 - 1) * outer_edge
        if abs(z) <= inner_edge:
            yield z
        elif layer < 256:  # accept a point of the wedge if it is under the density
            low = _compute_density(outer_edge)
            high = _compute_density(inner_edge)
            if low + draw_uniform() * (high - low) < _compute_density(z):
                yield z
        else:  # sample the tail by exponential rejection
            excess = -math.log(draw_uniform()) / _TAIL_START
            while -2 * math.log(draw_uniform()) <= excess**2:
                excess = -math.log(draw_uniform()) / _TAIL_START
            yield math.copysign(_TAIL_START + excess, z)
