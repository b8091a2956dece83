import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture
def reference():
    """Loads a case of peers' values, with the path of its data resolved."""
    if not (folder := os.environ.get("JAXRANK_REFERENCE")):
        pytest.skip("JAXRANK_REFERENCE does not name a folder of reference values")

    def load(file, name):
        case = json.loads((Path(folder) / file).read_text(encoding="utf-8"))["cases"][name]
        return case | {"data": Path(folder) / case["data"]}

    return load
