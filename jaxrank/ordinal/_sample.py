"""The rows that an ordinal model is fitted to."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.checks import bad_amounts, must, on_host, valid_amounts
from jaxrank._core.inputs import ArrayLike, as_array, float_dtype
from jaxrank.ordinal._curves import MIDDLE
from jaxrank.ordinal._frame import Frame, Precise


class Rows(NamedTuple):
    """In standard units. Rows of weight 0 hold harmless values."""

    z: Array
    u: Array
    weights: Array

    def least_squares(self, whitening: Array) -> tuple[Array, Array, Array]:
        """The mean of `u`, its coefficients on `z`, and the standard deviation of what they leave."""
        share = self.weights / self.weights.sum()
        mean = jnp.sum(share * self.u)
        inverse = jnp.matmul(whitening, whitening.T, precision="highest")
        coefficients = jnp.sum(inverse * jnp.sum((share * (self.u - mean))[:, None] * self.z, axis=0), axis=1)
        residuals = self.u - mean - jnp.sum(self.z * coefficients, axis=1)
        return mean, coefficients, jnp.sqrt(jnp.sum(share * residuals**2))


def whitening_of(correlation: Array) -> Array:
    """`correlation ** -0.5`, which leaves out the directions of constant and collinear columns."""
    values, vectors = jnp.linalg.eigh(correlation)
    kept = values > 30 * jnp.finfo(values.dtype).eps * values[-1]
    roots = jnp.where(kept, jnp.where(kept, values, 1) ** -0.5, 0)
    return jnp.matmul(vectors * roots, vectors.T, precision="highest")


class Sample(NamedTuple):
    x: Precise
    y: Precise
    weights: Array | np.ndarray | None

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> "Sample":
        sample = cls(Precise.of(x, "x"), Precise.of(y, "y"), None if weights is None else as_array(weights, "weights"))
        x_shape, y_shape = sample.x.high.shape, sample.y.high.shape
        if len(x_shape) != 2 or y_shape != x_shape[:1] or 0 in x_shape:
            raise ValueError(
                f"x and y must have shapes [n, d] and [n] and not be empty, but have {x_shape} and {y_shape}. "
                "One covariate is x[:, None]; for several data sets, use jax.vmap."
            )
        if sample.weights is not None and sample.weights.shape != y_shape:
            raise ValueError(f"weights must have shape {y_shape} like y, but has {sample.weights.shape}.")
        return sample

    def standardize(self, domain: str) -> tuple[Frame, Rows, Array]:
        """Also returns whether the sample is valid. Rows of weight 0 may hold anything."""
        x, y, weights = self
        dtype = float_dtype(x.high, y.high)
        weights = jnp.ones(y.high.shape, dtype) if weights is None else jnp.asarray(weights, dtype)
        frame, used = Frame.of_data(x, y, weights, domain), weights > 0
        rows = Rows(jnp.where(used[:, None], frame.x(x), 0), jnp.where(used, frame.y(y), MIDDLE), weights)
        # A constant y, or no weight at all, leaves NaN in the rows too.
        good = jnp.isfinite(rows.u + rows.z.sum(1) + frame.x.shift[0]) & valid_amounts(weights)
        return frame, rows, good.all()

    def why_invalid(self) -> str:
        """Host only."""
        used = np.ones(len(self.y.high), bool) if self.weights is None else on_host(self.weights) > 0
        requirement = "finite (drop such rows, or give them weight 0)"
        return (
            bad_amounts(self.weights, "weights")()
            or must(self.x.high, "x", np.isfinite, requirement, used[:, None])()
            or must(self.y.high, "y", np.isfinite, requirement, used)()
            or ("y must take more than one value." if used.any() else "every row has weight 0.")
        )
