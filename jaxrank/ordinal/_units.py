"""Change units without losing the digits of values that are far from 0."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.inputs import ArrayLike, as_array, would_round


class Precise(NamedTuple):
    """Numbers as a float and the remainder that it rounds away, so that timestamps keep their spread."""

    high: Any
    low: Any = None

    @classmethod
    def of(cls, value: ArrayLike, name: str, ndim: int = 0) -> Precise:
        array = as_array(value, name, ndim=ndim)
        if not would_round(array):
            return cls(array)
        with np.errstate(over="ignore", invalid="ignore"):
            high = np.array(array, np.float32)
            return cls(high, np.where(np.isfinite(high), array - high, 0).astype(np.float32))

    def minus(self, origin: Array) -> Array:
        high, low = self
        if jnp.issubdtype(high.dtype, jnp.integer) and high.dtype.itemsize >= 4:
            high, low = high - high % 256, high % 256
        offset = high.astype(jnp.promote_types(high.dtype, origin.dtype)) - origin
        return offset if low is None else offset + low.astype(offset.dtype)


class Affine(eqx.Module):
    """`(value - origin - shift) / scale`. The origin comes off first, and exactly."""

    origin: Array
    shift: Array
    scale: Array

    def __call__(self, value: Precise) -> Array:
        return (value.minus(self.origin) - self.shift) / self.scale
