"""The default fit: a penalized likelihood, in a form of the model that is monotone by construction."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank.ordinal._censored import Spans
from jaxrank.ordinal._curves import DEFAULT_INTERVALS, SLOPE_PENALTY, Curves
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._sample import Axes, Rows
from jaxrank.ordinal._start import linear_fit
from jaxrank.ordinal.n3pom import _evidence
from jaxrank.ordinal.n3pom._adam import descend

_THIN, _STEEP = 0.05, 5
_LEAST_BATCH, _NUM_BATCHES = 4096, 100
_GOLDEN = 0.6180339887


class Free(NamedTuple):
    """Unconstrained and roughly whitened coordinates, which are 0 at the linear fit."""

    intercept: Array
    level: Array
    offsets: Array
    w2: Array
    v2: Array


def fit(
    link: Link, frame: Frame, rows: Rows, axes: Axes, penalty: Array | None, width: int, num_steps: int
) -> tuple[Curves, Array]:
    """The curves and each covariate's penalty, which the data choose if it is `None`."""
    problem = Problem.of(link, frame, rows, axes, width, num_steps)
    if penalty is not None:
        penalty = jnp.broadcast_to(penalty, rows.z.shape[1:])
        return problem.solve_one(penalty), penalty

    # One loop for both passes, so that the descent is compiled once.
    def refit(penalty: Array, first: Array) -> tuple[Array, Curves]:
        curves = problem.solve_one(penalty)
        return lax.cond(first, lambda: _evidence.penalties(link, rows, axes, curves), lambda: penalty), curves

    stiff = jnp.full_like(rows.z[0], _evidence.LARGEST) * jnp.maximum(rows.weights.sum(), 1)
    penalty, curves = lax.scan(refit, stiff, jnp.array([True, False]))
    return jax.tree.map(lambda x: x[1], curves), penalty


class Problem(NamedTuple):
    link: Link
    frame: Frame
    rows: Rows
    axes: Axes
    start: Curves
    num_steps: int

    @classmethod
    def of(cls, link: Link, frame: Frame, rows: Rows, axes: Axes, width: int, num_steps: int) -> Problem:
        return cls(link, frame, rows, axes, linear_fit(link, rows, axes, width, DEFAULT_INTERVALS), num_steps)

    def solve_one(self, penalty: Array) -> Curves:
        return jax.tree.map(lambda x: x[0], self.solve(jnp.ones_like(self.rows.weights)[None], penalty))

    def solve(self, factors: Array, penalty: Array) -> Curves:
        """One fit for each row of `factors`, which multiply the weights."""
        rows, total = self.rows, self.rows.weights.sum()
        size = batch_size(len(rows.u))
        whole, by_share = (self._design(rows), None) if size == len(rows.u) else (None, rows.by_share())

        def batch(count: Array) -> tuple[Array, Any]:
            """Rows spread over the weight, at an offset that never repeats, have little sampling noise.

            They lie closer at both ends and count for less there, so that an outlier is in every batch.
            """
            if by_share is None:
                return factors * (rows.weights / total), whole
            even = (jnp.arange(size) + (count + 1) * _GOLDEN % 1).astype(total.dtype) / size
            index, widths = by_share(even**2 * (3 - 2 * even)), 6 * even * (1 - even) / size
            return factors[:, index] * widths, self._design(jax.tree.map(lambda x: x[index], rows))

        def curves_of(free: Free) -> Curves:
            return jax.vmap(self._curves, (0, None, None))(free, penalty, total)

        def loss(free: Free, count: Array) -> Array:
            (shares, (spans, matrices)), curves = batch(count), curves_of(free)
            flat = jax.vmap(_flat)(curves)
            terms = spans.log_likelihood(self.link, *(jnp.matmul(x, flat.T, precision="highest").T for x in matrices))
            roughness = jax.vmap(Curves.roughness, (0, None, None))(curves, penalty, self.frame.correlation)
            return roughness.sum() / total - jnp.sum(shares * terms)

        start = self.start
        like = Free(start.intercept, start.intercept, start.slopes, start.w2, start.v2)
        free = jax.tree.map(lambda x: jnp.zeros((len(factors), *x.shape), x.dtype), like)
        return curves_of(descend(loss, free, 0.1, self.num_steps))

    def _curves(self, free: Free, penalty: Array, total: Array) -> Curves:
        """Each coordinate is scaled so that a step changes the loss by a like amount, whatever the penalty."""
        start = self.start
        # The domain's corners lie far out on a thin axis, so an effect can hardly vary along it.
        w2 = jnp.matmul(self.axes.whitening(_THIN), free.w2, precision="highest")
        w2 = w2 * (2 / w2.shape[1]) * jnp.minimum(1, jnp.sqrt(total / penalty))[:, None]
        v2 = jnp.matmul(self.axes.whitening(), free.v2, precision="highest")
        # With little noise `a` is steep, and a small factor on one slope would move `f` far.
        offsets = free.offsets * jnp.minimum(1, jnp.sqrt(total / SLOPE_PENALTY)) * jnp.minimum(1, _STEEP / start.slopes)
        gain = jnp.exp(free.level)
        curves = replace(
            start,
            intercept=gain * (start.intercept + free.intercept),
            w2=gain * w2,
            v2=gain * (start.v2 + v2 - w2.sum(1) / 2),
        )
        least = 1.001 * curves.cell_bound(self.frame.domain)
        return replace(curves, slopes=jnp.hypot(start.slopes * jnp.exp(free.level + offsets), least))

    def _design(self, rows: Rows) -> tuple[Spans, tuple[Array, ...]]:
        """With the first layer frozen, each row's `Spans.pair` is these two matrices times `_flat`."""

        def of_row(spans: Spans, z: Array) -> tuple[Array, ...]:
            return tuple(map(_flat, jax.jacrev(lambda curves: spans.pair(lambda u: curves.logit(u, z)))(self.start)))

        return rows.spans, jax.vmap(of_row)(rows.spans, rows.z)


def _flat(curves: Curves) -> Array:
    return jnp.concatenate([curves.intercept[None], curves.slopes, curves.w2.ravel(), curves.v2])


def batch_size(num_rows: int) -> int:
    """How many rows each step takes."""
    return num_rows if num_rows <= 2 * _LEAST_BATCH else max(_LEAST_BATCH, num_rows // _NUM_BATCHES)
