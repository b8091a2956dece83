"""Random draws for samplers."""

import math
from collections.abc import Callable

import numpy as np
from jax import Array


def draw(distribution: Callable[..., Array], key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Draw with the rows innermost: on CPU, a short last axis makes the generator five times slower."""
    return distribution(key, (shape[-1], math.prod(shape[:-1])), dtype).T.reshape(shape)
