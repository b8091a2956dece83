"""The fixed part of an ordinal model: the maps from the user's units to standard ones, and the domain."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrank._core.inputs import ArrayLike, as_array, would_round
from jaxrank.ordinal._curves import LOW, SPAN
from jaxrank.ordinal._domain import Ball, Box, Domain, norm


class Precise(NamedTuple):
    """Numbers as a float and the remainder that it rounds away, so that timestamps keep their spread."""

    high: Any
    low: Any = None

    @classmethod
    def of(cls, value: ArrayLike, name: str, ndim: int = 0) -> "Precise":
        array = as_array(value, name, ndim=ndim)
        if not would_round(array):
            return cls(array)
        with np.errstate(over="ignore", invalid="ignore"):
            high = array.astype(np.float32)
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

    def undo(self, standard: Array) -> Array:
        return standard * self.scale + self.shift + self.origin


class Frame(eqx.Module):
    x: Affine
    y: Affine
    domain: Domain
    correlation: Float[Array, "d d"]

    @classmethod
    def of_data(cls, x: Precise, y: Precise, weights: Array, domain: str) -> "Frame":
        """Standardize, and take the smallest box or centered ball around the rows of positive weight."""
        used, share, anchor = weights[:, None] > 0, weights / weights.sum(), jnp.argmax(weights)
        x_origin, y_origin = (v.high[anchor].astype(weights.dtype) for v in (x, y))
        offsets = jnp.column_stack([x.minus(x_origin), y.minus(y_origin)])
        # Measured from a row of the data, a constant column is exactly 0.
        first, offsets = offsets[anchor], jnp.where(used, offsets - offsets[anchor], 0)
        lowest, highest = offsets.min(0), offsets.max(0)
        mean, size = jnp.matmul(share, offsets, precision="highest"), highest - lowest
        spread = size * jnp.sqrt(jnp.matmul(share, ((offsets - mean) / size) ** 2, precision="highest"))
        x_map = Affine(x_origin, (first + mean)[:-1], jnp.where(size == 0, 1, spread)[:-1])
        y_map = _response_map(y_origin, (first + lowest)[-1], (first + highest)[-1])
        z = jnp.where(used, x_map(x), 0)
        region = Box(z.min(0), z.max(0)) if domain == "box" else Ball(norm(z).max() + 0.01)
        return cls(x_map, y_map, region, jnp.matmul(share * z.T, z, precision="highest"))

    @classmethod
    def of_limits(cls, size: int, response_range: Precise, domain: Precise, dtype: np.dtype) -> "Frame":
        """Scale the covariates as if they were uniform on the box, or spread over the ball."""
        y_origin = response_range.high[0].astype(dtype)
        y_map, zeros = _response_map(y_origin, *response_range.minus(y_origin)), jnp.zeros(size, dtype)
        region: Domain
        if domain.high.ndim == 0:
            region = Ball(jnp.asarray(size**0.5, dtype))
            x_map = Affine(zeros, zeros, zeros + domain.high.astype(dtype) / region.radius)
        else:
            origin = zeros + domain.high[0].astype(dtype)
            lower, upper = Precise(*(v if v is None else v.reshape(2, -1) for v in domain)).minus(origin)
            x_map = Affine(origin, (lower + upper) / 2, jnp.where(lower == upper, 1, (upper - lower) / 12**0.5))
            region = Box(*((edge - x_map.shift) / x_map.scale for edge in (lower, upper)))
        return cls(x_map, y_map, region, jnp.eye(size, dtype=dtype))


def _response_map(origin: Array, lowest: Array, highest: Array) -> Affine:
    scale = (highest - lowest) / SPAN
    return Affine(origin, lowest - LOW * scale, scale)
