"""The rows that an ordinal model is fitted to."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.checks import bad_amounts, must, on_host, valid_amounts
from jaxrank._core.inputs import ArrayLike, as_amounts, float_dtype
from jaxrank.ordinal._censored import Censored, Spans, as_response
from jaxrank.ordinal._curves import MIDDLE, Curves
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._response import quantiles
from jaxrank.ordinal._units import Precise

_product = functools.partial(jnp.matmul, precision="highest")
_WIDE = 30


class Rows(NamedTuple):
    """In standard units. Rows of weight 0 hold harmless values."""

    z: Array
    u: Array
    """The response, or a point of its interval."""

    weights: Array
    spans: Spans

    def log_likelihoods(self, link: Link, curves: Curves) -> Array:
        return self.spans.log_likelihood(link, *self.spans.pair(lambda u: curves.logit(u, self.z)))

    def by_share(self) -> Callable[[Array], Array]:
        """From shares of the total weight to the rows that reach them, in the order of their responses."""
        order = jnp.argsort(jnp.where(self.weights > 0, self.u, jnp.inf))
        totals, last = self.weights[order].cumsum(), jnp.sum(self.weights > 0) - 1
        return lambda shares: order[jnp.minimum(jnp.searchsorted(totals, shares * totals[-1]), last)]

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
    y: Precise | Censored
    weights: Array | np.ndarray | None

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike | Censored, weights: ArrayLike | None) -> Sample:
        sample = cls(Precise.of(x, "x"), as_response(y), None if weights is None else as_amounts(weights, "weights"))
        x_shape, y_shape = sample.x.high.shape, jax.tree.leaves(sample.y)[0].shape
        if len(x_shape) != 2 or y_shape != x_shape[:1] or 0 in x_shape:
            raise ValueError(
                f"x and y must have shapes [n, d] and [n] and not be empty, but have {x_shape} and {y_shape}. "
                "One covariate is x[:, None]; for several data sets, use jax.vmap."
            )
        if sample.weights is not None and sample.weights.shape != y_shape:
            raise ValueError(f"weights must have shape {y_shape} like y, but has {sample.weights.shape}.")
        return sample

    def ends(self) -> Precise:
        """`[1, n]` responses, or the `[2, n]` finite ends of their intervals."""
        return self.y.finite_ends() if isinstance(self.y, Censored) else jax.tree.map(lambda x: x[None], self.y)

    def standardize(self, domain: str) -> tuple[Frame, Rows, Array]:
        """Also returns whether the sample is valid. Rows of weight 0 may hold anything."""
        x, ends = self.x, self.ends()
        dtype = float_dtype(x.high, ends.high)
        weights = jnp.ones(len(x.high), dtype) if self.weights is None else jnp.asarray(self.weights, dtype)
        good = valid_amounts(weights)
        if isinstance(self.y, Censored):
            good &= (self.y.width() >= 0) | (weights == 0)
            weights = jnp.where(jnp.isinf(ends.high[0]), 0, weights)  # Open at both ends, a row says nothing.
        frame = Frame.of_data(x, ends, weights, domain)
        rows = self._rows(frame, weights)
        # A constant y, or no weight at all, leaves NaN in the rows too.
        return frame, rows, jnp.all(good & jnp.isfinite(rows.u + rows.z.sum(1) + frame.x.shift[0]))

    def bend(self, frame: Frame, rows: Rows, axes: Axes) -> tuple[Frame, Rows]:
        """Replace the straight map of the response, if the rows call for it."""
        closed, offsets, used = rows, self.ends().minus(frame.y.affine.origin), rows.weights > 0
        limits = jnp.stack([jnp.where(used, offsets, jnp.inf).min(), jnp.where(used, offsets, -jnp.inf).max()])
        if rows.spans.upper is not None:
            weights = _located(rows, offsets)
            center = _product(weights / weights.sum(), rows.z)
            axes = Axes.of(closed := rows._replace(z=rows.z - center, weights=weights))
        response = frame.y.bent_to_fit(
            self.ends(), closed.weights, limits, lambda u: closed._replace(u=u).least_squares(axes)[2]
        )
        frame = dataclasses.replace(frame, y=response)
        return frame, self._rows(frame, rows.weights)

    def why_invalid(self) -> str:
        """Host only."""
        used = np.ones(len(self.x.high), bool) if self.weights is None else on_host(self.weights) > 0
        requirement = "finite (drop such rows, or give them weight 0)"
        if isinstance(self.y, Censored):
            bad_y = self.y.why_invalid(used)
            too_few = "y must have more than one finite end. For two levels, use pom.fit."
        else:
            bad_y, too_few = (
                must(self.y.high, "y", np.isfinite, requirement, used)(),
                "y must take more than one value.",
            )
        if cause := bad_amounts(self.weights, "weights")():
            return cause
        if len(cells := np.argwhere(~np.isfinite(x := on_host(self.x.high)) & used[:, None])):
            row, column = cells[0].tolist()
            return f"x must be {requirement}, but row {row} is not: column {column} is {x[row, column]}."
        return bad_y or (too_few if used.any() else "every row has weight 0.")

    def _rows(self, frame: Frame, weights: Array) -> Rows:
        u, spans = jax.tree.map(
            lambda u: jnp.where(weights > 0, u, MIDDLE), (frame.y(self.ends())[0].mean(0), Spans.of(self.y, frame.y)[0])
        )
        return Rows(jnp.where(weights[:, None] > 0, frame.x(self.x), 0), u, weights, spans)


def _located(rows: Rows, ends: Array) -> Array:
    """The weights of the censored rows that show how the responses spread; all 0 if too few do."""
    lower, upper = jax.vmap(lambda end: quantiles(end, rows.weights, (0.25, 0.75)))(ends).T
    spread = jnp.min(upper - lower, where=upper > lower, initial=jnp.inf)
    sides = jnp.isinf(jnp.stack(jax.tree.leaves(rows.spans)))
    # A far end, such as 9999 for "no limit", is as good as open.
    weights = jnp.where(~sides.any(0) & (ends[1] - ends[0] <= _WIDE * spread), rows.weights, 0)
    # If rows are open to either side, as after one inspection each, their ends lie among the responses.
    straddled = jnp.sum(sides * rows.weights, axis=1).min() > 0.05 * rows.weights.sum()
    return jnp.where(jnp.sum(weights > 0) > 2 * rows.z.shape[1] + 10, weights, rows.weights * straddled)
