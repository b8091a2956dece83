"""The default fit: a penalized likelihood, in a form of the model that is monotone by construction."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank.ordinal._censored import Spans
from jaxrank.ordinal._curves import DEFAULT_INTERVALS, SLOPE_PENALTY, Curves
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._sample import Axes, Rows
from jaxrank.ordinal._start import linear_fit
from jaxrank.ordinal.n3pom._adam import descend

_PENALTIES = np.array([0.03, 0.1, 0.3, 1, 3, 10, 30])
_NUM_FOLDS = 5
_MAX_VALIDATED_ROWS = 5000
_THIN = 0.05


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
    """The curves and the penalty, which cross-validation chooses if it is `None`."""
    problem = _Problem(link, frame, axes, linear_fit(link, rows, axes, width, DEFAULT_INTERVALS))
    if penalty is None:
        penalty = _cross_validate(problem, rows, num_steps)
    curves = problem.solve(problem.design(rows), rows.weights[None], penalty[None], num_steps)
    curves = jax.tree.map(lambda x: x[0], curves)
    w1, v1 = (jnp.broadcast_to(x, curves.w2.shape) for x in (curves.w1, curves.v1))
    return replace(curves, w1=w1, v1=v1), penalty


class _Problem(NamedTuple):
    link: Link
    frame: Frame
    axes: Axes
    start: Curves

    def curves(self, free: Free, penalty: Array, total: Array) -> Curves:
        """Each coordinate is scaled so that a step changes the loss by a like amount, whatever the penalty."""
        start = self.start
        # The domain's corners lie far out on a thin axis, so an effect can hardly vary along it.
        w2 = jnp.matmul(self.axes.whitening(_THIN), free.w2, precision="highest")
        w2 = w2 * (2 / w2.shape[1]) * jnp.minimum(1, jnp.sqrt(total / penalty))
        v2 = jnp.matmul(self.axes.whitening(), free.v2, precision="highest")
        offsets = free.offsets * jnp.minimum(1, jnp.sqrt(total / SLOPE_PENALTY))
        gain = jnp.exp(free.level)
        curves = replace(
            start,
            intercept=gain * (start.intercept + free.intercept),
            w2=gain * w2,
            v2=gain * (start.v2 + v2 - w2.sum(1) / 2),
        )
        least = 1.001 * curves.cell_bound(self.frame.domain)
        return replace(curves, slopes=jnp.hypot(start.slopes * jnp.exp(free.level + offsets), least))

    def design(self, rows: Rows) -> tuple[Spans, tuple[Array, ...]]:
        """With the first layer frozen, each row's `Spans.pair` is these two matrices times `_flat`."""

        def of_row(spans: Spans, z: Array) -> tuple[Array, ...]:
            return tuple(map(_flat, jax.jacrev(lambda curves: spans.pair(lambda u: curves.logit(u, z)))(self.start)))

        return rows.spans, jax.vmap(of_row)(rows.spans, rows.z)

    def log_likelihoods(self, design: tuple, curves: Curves) -> Array:
        (spans, matrices), flat = design, jax.vmap(_flat)(curves)
        return spans.log_likelihood(
            self.link, *(jnp.matmul(matrix, flat.T, precision="highest").T for matrix in matrices)
        )

    def solve(self, design: tuple, weights: Array, penalties: Array, num_steps: int) -> Curves:
        """One fit for each row of `weights` and its penalty."""
        totals = weights.sum(1)

        def loss(free: Free, _: Array) -> Array:
            curves = jax.vmap(self.curves)(free, penalties, totals)
            roughness = jax.vmap(Curves.roughness, (0, 0, None))(curves, penalties, self.frame.correlation)
            return jnp.sum((roughness - jnp.sum(weights * self.log_likelihoods(design, curves), axis=1)) / totals)

        start = self.start
        like = Free(start.intercept, start.intercept, start.slopes, start.w2, start.v2)
        free = jax.tree.map(lambda x: jnp.zeros((len(weights), *x.shape), x.dtype), like)
        return jax.vmap(self.curves)(descend(loss, free, 0.1, num_steps), penalties, totals)


def _flat(curves: Curves) -> Array:
    return jnp.concatenate([curves.intercept[None], curves.slopes, curves.w2.ravel(), curves.v2])


def _cross_validate(problem: _Problem, rows: Rows, num_steps: int) -> Array:
    """The mean log penalty, weighted by the likelihood of held-out rows."""
    rows, folds = _folds(rows)
    held_out = jnp.tile(folds == jnp.arange(_NUM_FOLDS)[:, None], (len(_PENALTIES), 1))
    penalties = jnp.asarray(_PENALTIES, rows.u.dtype)
    design = problem.design(rows)
    curves = problem.solve(design, jnp.where(held_out, 0, rows.weights), penalties.repeat(_NUM_FOLDS), num_steps)
    scores = jnp.where(held_out, rows.weights * problem.log_likelihoods(design, curves), 0)
    scores = scores.reshape(len(_PENALTIES), -1).sum(1)
    return jnp.exp(jnp.sum(jax.nn.softmax(scores) * jnp.log(penalties)))


def _folds(rows: Rows) -> tuple[Rows, Array]:
    """Deal the rows out in the order of their responses, with equal rows together.

    The folds then depend neither on the order of the file nor on whether repeats are written as weights.
    """
    size, num_features = rows.z.shape
    mix = jnp.sum(rows.z * jnp.sin(1 + jnp.arange(num_features, dtype=rows.z.dtype) ** 2), axis=1)
    u, mix, order = lax.sort((jnp.where(rows.weights > 0, rows.u, jnp.inf), mix, jnp.arange(size)), num_keys=2)
    if size > _MAX_VALIDATED_ROWS:
        shares = (jnp.arange(_MAX_VALIDATED_ROWS) + 0.5) / _MAX_VALIDATED_ROWS
        used = jnp.maximum(jnp.sum(rows.weights > 0), _MAX_VALIDATED_ROWS)
        u, mix, order = (x[(shares * used).astype(jnp.int32)] for x in (u, mix, order))
    distinct = (jnp.diff(u, prepend=0) != 0) | (jnp.diff(mix, prepend=0) != 0)
    return jax.tree.map(lambda x: x[order], rows), distinct.cumsum() % _NUM_FOLDS
