"""Change units without losing the digits of values that are far from 0."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.inputs import ArrayLike, as_array, float_dtype, would_round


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

    def as_floats(self) -> Precise:
        """With both parts present, as floats."""
        high, low = self._parts()
        high = jnp.asarray(high, float_dtype(high))
        return Precise(high, jnp.zeros_like(high) if low is None else jnp.asarray(low, high.dtype))

    def minus(self, origin: Array) -> Array:
        high, low = self._parts()
        offset = high.astype(jnp.promote_types(high.dtype, origin.dtype)) - origin
        return offset if low is None else offset + low.astype(offset.dtype)

    def _parts(self) -> tuple[Any, Any]:
        if jnp.issubdtype(self.high.dtype, jnp.integer) and self.high.dtype.itemsize >= 4:
            return self.high - self.high % 256, self.high % 256
        return self


class Affine(eqx.Module):
    """`(value - origin - shift) / scale`. The origin comes off first, and exactly."""

    origin: Array
    shift: Array
    scale: Array

    def __call__(self, value: Precise) -> Array:
        return (value.minus(self.origin) - self.shift) / self.scale
