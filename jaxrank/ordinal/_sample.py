"""The rows that an ordinal model is fitted to."""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.checks import bad_amounts, must, on_host, valid_amounts
from jaxrank._core.inputs import ArrayLike, as_array, float_dtype
from jaxrank.ordinal._curves import MIDDLE
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._units import Precise

_product = functools.partial(jnp.matmul, precision="highest")


class Rows(NamedTuple):
    """In standard units. Rows of weight 0 hold harmless values."""

    z: Array
    u: Array
    weights: Array

    def least_squares(self, axes: Axes) -> tuple[Array, Array, Array]:
        """The mean of `u`, its coefficients on `z`, and the standard deviation of what they leave."""
        share, whitening = self.weights / self.weights.sum(), axes.whitening()
        mean, white = jnp.sum(share * self.u), _product(self.z, whitening)
        slopes = _product(share * (self.u - mean), white)
        residuals = self.u - mean - _product(white, slopes)
        return mean, _product(whitening, slopes), jnp.sqrt(jnp.sum(share * residuals**2))


class Axes(NamedTuple):
    """The principal axes of the covariates, from the rows: their correlations would lose half the digits."""

    deviations: Array
    directions: Array

    @classmethod
    def of(cls, rows: Rows) -> Axes:
        scaled = jnp.sqrt(rows.weights / rows.weights.sum())[:, None] * rows.z
        return cls(*jnp.linalg.svd(jnp.where(jnp.isfinite(scaled), scaled, 0), full_matrices=False)[1:])

    def whitening(self, least: float = 0) -> Array:
        """Divides each axis by its deviation, or by `least`, and leaves out constant and collinear columns."""
        kept = self.deviations > 100 * jnp.finfo(self.deviations.dtype).eps * self.deviations[0]
        factors = jnp.where(kept, 1 / jnp.maximum(self.deviations, least), 0)
        return _product(self.directions.T * factors, self.directions)


class Sample(NamedTuple):
    x: Precise
    y: Precise
    weights: Array | np.ndarray | None

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> Sample:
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
        rows = Rows(jnp.where(used[:, None], frame.x(x), 0), jnp.where(used, frame.y(y)[0], MIDDLE), weights)
        # A constant y, or no weight at all, leaves NaN in the rows too.
        good = jnp.isfinite(rows.u + rows.z.sum(1) + frame.x.shift[0]) & valid_amounts(weights)
        return frame, rows, good.all()

    def bend(self, frame: Frame, rows: Rows, axes: Axes) -> tuple[Frame, Rows]:
        """Replace the straight map of the response, if the data call for it."""
        response = frame.y.bent_to_fit(self.y, rows.weights, lambda u: rows._replace(u=u).least_squares(axes)[2])
        u = jnp.where(rows.weights > 0, response(self.y)[0], MIDDLE)
        return dataclasses.replace(frame, y=response), rows._replace(u=u)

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
