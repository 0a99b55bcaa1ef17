import numpy as np
import pytest

from spatialnp_py._numerics.kernels import jit


@pytest.fixture(params=["always", "never"], ids=["compiled", "uncompiled"])
def either_mode(request, monkeypatch):
    """Run the test with the compiled kernels, and with NumPy as small calls do."""
    monkeypatch.setattr(jit, "mode", request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture
def X(rng):
    """A (42, 3) sample of correlated t(4) variables with location 0.2."""
    return rng.standard_t(4, (42, 3)) @ [[2, 1, 0], [0, 1, 0.5], [0, 0, 1]] + 0.2


@pytest.fixture(scope="session")
def iris():
    from sklearn.datasets import load_iris

    data = load_iris(as_frame=True)
    return data.data.assign(species=data.target_names[data.target])
