"""The fixed part of an ordinal model: the maps from the user's units to standard ones, and the domain."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrank.ordinal._domain import Ball, Box, Domain, norm
from jaxrank.ordinal._response import Response
from jaxrank.ordinal._units import Affine, Precise


class Frame(eqx.Module):
    x: Affine
    y: Response
    domain: Domain
    correlation: Float[Array, "d d"]

    @classmethod
    def of_data(cls, x: Precise, y: Precise, weights: Array, domain: str) -> Frame:
        """Standardize, and take the smallest box or centered ball around the rows of positive weight.

        The last axis of `y` runs over the rows, and its range covers any axis before that.
        """
        used, share, anchor = weights[:, None] > 0, weights / weights.sum(), jnp.argmax(weights)
        x_origin = x.high[anchor].astype(weights.dtype)
        # An outlier as the origin would round the other responses away; the one nearest 0 cannot.
        y_origin = y.high.astype(weights.dtype)
        y_origin = y_origin.ravel()[jnp.argmin(jnp.where(weights > 0, jnp.abs(y_origin), jnp.inf))]
        offsets, responses = x.minus(x_origin), y.minus(y_origin)
        # Measured from a row of the data, a constant column is exactly 0.
        first, offsets = offsets[anchor], jnp.where(used, offsets - offsets[anchor], 0)
        mean, size = jnp.matmul(share, offsets, precision="highest"), jnp.ptp(offsets, axis=0)
        spread = size * jnp.sqrt(jnp.matmul(share, ((offsets - mean) / size) ** 2, precision="highest"))
        x_map = Affine(x_origin, first + mean, jnp.where(size == 0, 1, spread))
        responses = jnp.where(weights > 0, responses, responses[..., anchor, None])
        y_map = Response.straight(y_origin, responses.min(), responses.max())
        z = jnp.where(used, x_map(x), 0)
        region = Box(z.min(0), z.max(0)) if domain == "box" else Ball(norm(z).max() + 0.01)
        return cls(x_map, y_map, region, jnp.matmul(share * z.T, z, precision="highest"))

    @classmethod
    def of_limits(cls, size: int, response_range: Precise, domain: Precise, dtype: np.dtype) -> Frame:
        """Scale the covariates as if they were uniform on the box, or spread over the ball."""
        y_origin = response_range.high[0].astype(dtype)
        y_map, zeros = Response.straight(y_origin, *response_range.minus(y_origin)), jnp.zeros(size, dtype)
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
