"""The stochastic algorithm of Okuno and Harada (2024), with a radius that covers every row."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxrank.ordinal._curves import HIGH, LOW, MIDDLE, SPAN, Curves
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import LINKS, Link
from jaxrank.ordinal._repair import repaired
from jaxrank.ordinal._sample import Rows
from jaxrank.ordinal.n3pom._adam import descend

_LEVELS = int(HIGH)
_BATCH_SIZE = 16


def fit(
    key: Array,
    link: Link,
    frame: Frame,
    rows: Rows,
    optimizer: optax.GradientTransformation | None,
    bound: str,
    width: int,
    num_steps: int,
) -> Curves:
    domain, size = frame.domain, len(rows.u)
    # The start is logistic; this gives it the spread of the link.
    intercepts, coefficients = (x * (link.deviation / LINKS["logit"].deviation) for x in _level_fits(rows))
    start = repaired("paper", _staircase(key, intercepts + link.mean, coefficients, width), domain)
    rows = rows._replace(weights=_balanced(rows))
    batches = _batches(key, size, num_steps)
    fraction = batches.shape[1] / size
    if optimizer is None:
        optimizer = _paper_optimizer(start, jax.grad(_loss)(start, link, rows), fraction, frame.correlation)
    optimizer = optax.with_extra_args_support(optimizer)

    def step(state: tuple[Curves, optax.OptState], batch: Array) -> tuple[tuple[Curves, optax.OptState], None]:
        def loss(curves: Curves) -> Array:
            return _loss(curves, link, jax.tree.map(lambda x: x[batch], rows)) / fraction

        curves, moments = state
        value, grad = jax.value_and_grad(loss)(curves)
        updates, moments = optimizer.update(grad, moments, curves, value=value, grad=grad, value_fn=loss)
        return (repaired(bound, optax.apply_updates(curves, updates), domain), moments), None

    return lax.scan(step, (start, optimizer.init(start)), batches)[0][0]


def _loss(curves: Curves, link: Link, rows: Rows) -> Array:
    return -jnp.sum(rows.weights * rows.log_likelihoods(link, curves))


def is_crowded(rows: Rows) -> Array:
    """Whether nearly all responses round to one level, which leaves the algorithm nothing to learn from."""
    return _levels(rows)[1].max() > 0.95 * rows.weights.sum()


def _levels(rows: Rows) -> tuple[Array, Array]:
    level = jnp.round(rows.u - LOW).astype(jnp.int32)
    return level, jnp.bincount(level, rows.weights, length=_LEVELS)


def _balanced(rows: Rows) -> Array:
    """Weights that sum to 1 and favor rare responses, unless those are censored, which they would bias."""
    if rows.spans.upper is not None:
        return rows.weights / rows.weights.sum()
    level, counts = _levels(rows)
    boosts = (counts + 1 + 0.1 * counts.mean()) ** -0.5
    return rows.weights * (boosts / jnp.sum(boosts * counts))[level]


def _batches(key: Array, num_rows: int, num_steps: int) -> Array:
    """Distinct rows for every step at once, by Floyd's algorithm."""
    size = min(_BATCH_SIZE, num_rows)
    tops = jnp.arange(num_rows - size, num_rows, dtype=jnp.uint32)
    draws = jax.random.bits(key, (size, num_steps), jnp.uint32) % (tops[:, None] + 1)

    def choose(i: Array, chosen: Array) -> Array:
        return chosen.at[i].set(jnp.where(jnp.any(chosen == draws[i], axis=0), tops[i], draws[i]))

    return lax.fori_loop(0, size, choose, jnp.full_like(draws, num_rows)).T


def _level_fits(rows: Rows) -> tuple[Array, Array]:
    """Intercepts and coefficients of `logit P(round(u) <= j)`, with a penalty on their differences in `j`."""
    design = jnp.concatenate([jnp.ones_like(rows.u)[:, None], rows.z], axis=1)
    below = jnp.round(rows.u) <= jnp.arange(LOW, HIGH)[:, None]

    def loss(theta: Array, _: Array) -> Array:
        misfit = optax.sigmoid_binary_cross_entropy(jnp.matmul(theta, design.T, precision="highest"), below)
        return jnp.sum(rows.weights * misfit) + jnp.sum(jnp.diff(theta[:, 1:], axis=0) ** 2) / 2

    theta = descend(loss, jnp.zeros((_LEVELS - 1, design.shape[1]), design.dtype), 0.5, 300)
    return theta[:, 0], theta[:, 1:]


def _staircase(key: Array, intercepts: Array, coefficients: Array, width: int) -> Curves:
    """A straight `a`, and soft steps through the coefficients. Copies of a unit share its jump."""
    extended = jnp.concatenate([coefficients, 2 * coefficients[-1:] - coefficients[-2:-1]])
    jumps, copies = jnp.diff(extended, axis=0, prepend=extended[:1]).T, width // _LEVELS
    level = np.tile(np.arange(_LEVELS), copies)
    steps = jnp.broadcast_arrays(3, -3 * (level + 1), jumps[:, level] / max(copies, 1))
    spare = jax.random.normal(jax.random.fold_in(key, 1), (3, len(jumps), width - len(level)), jumps.dtype)
    w1, v1, w2 = jnp.concatenate([jnp.stack(steps, dtype=jumps.dtype), spare], axis=2)
    lowest, slope = intercepts.min(), jnp.maximum(jnp.ptp(intercepts) / SPAN, 0.5)
    return Curves(lowest + slope * (MIDDLE - LOW), jnp.full(_LEVELS - 1, slope), w1, v1, w2, extended.mean(0))


def _paper_optimizer(
    start: Curves, gradient: Curves, fraction: float, correlation: Array
) -> optax.GradientTransformation:
    """The paper's rates, which suit a batch's sum: that `fraction` of the loss here."""
    ratios = jax.tree.map(lambda value, slope: jnp.abs(value / slope).ravel(), start, gradient)
    blocks = [jnp.append(ratios.slopes, ratios.intercept), ratios.w2, ratios.v2]
    longest = max(map(len, blocks))
    padded = jnp.stack([jnp.pad(x, (0, longest - len(x)), constant_values=jnp.nan) for x in blocks])
    # Near a stationary point the ratios explode, so each is capped by roughly 1 / curvature.
    spread = jnp.maximum(jnp.abs(correlation).sum(1).max(), 1)
    caps = jnp.stack([0.5, 4 / (spread * start.w2.shape[1]), 1 / spread])
    of_a, of_w2, of_v2 = jnp.fmin(fraction * jnp.nanmedian(padded, axis=1), caps)
    rates = Curves(of_a, of_a, jnp.asarray(fraction), jnp.asarray(fraction), of_w2, of_v2)
    scale = optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, rates, updates))
    return optax.chain(scale, optax.sgd(optax.exponential_decay(1.0, 50, 0.95, staircase=True)))
