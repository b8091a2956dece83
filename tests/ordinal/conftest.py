from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def load():
    def load(name):
        table = np.loadtxt(Path(__file__).parents[2] / f"examples/data/{name}.csv", delimiter=";", skiprows=1)
        table = np.delete(table, 270, axis=0) if name == "real-estate" else table
        return table[:, :-1], table[:, -1]

    return load


@pytest.fixture(scope="session")
def fan():
    """A spread that grows steeply with the first covariate, which pulls the fitted curves toward crossing."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 2)) * [0.5, 1]
    return x, np.clip((0.52 + x[:, 0]) * rng.logistic(size=300) + 0.3 * x[:, 1], -3, 3)
