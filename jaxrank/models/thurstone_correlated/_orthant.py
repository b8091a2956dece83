"""The chance that normal variables are all positive, by the GHK method with minimax tilting (Botev, 2017).

The variables are drawn one after another, each from its conditional law cut to positive values, and a
draw weighs as much as the cuts kept. Shifting the laws makes those weights nearly equal, however small.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.stats import qmc

from jaxrank._core.normal import normal_log_cdf

_TAIL = 10.0
_MAX_STEPS = 60


@functools.lru_cache(64)
def sobol_points(num_dimensions: int, num_points: int, seed: int) -> np.ndarray:
    """Scrambled, strictly between 0 and 1 also in float32, as `[dimension, point]`."""
    points = qmc.Sobol(num_dimensions, bits=23, seed=seed).random_base2(num_points.bit_length() - 1)
    return (points.T + 2.0**-24).astype(np.float32)


def log_orthant(mean: Array, factor: Array, points: Array) -> Array:
    """For `mean + factor @ normal`, with a lower triangular factor."""
    pivots = jnp.diag(factor)
    mean, mixing = mean / pivots, jnp.tril(factor / pivots[:, None], -1)
    tilts = _minimax_tilts(mean, mixing)

    def draw(state: tuple[Array, Array], variable: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        (draws, log_weight), (index, mean, row, tilt, uniform) = state, variable
        level = mean + tilt + jnp.matmul(row, draws, precision="highest")
        log_kept, _ = normal_log_cdf(level)
        noise = _cut_normal(level, log_kept, uniform)
        draws = lax.dynamic_update_index_in_dim(draws, tilt + noise, index, 0)
        return (draws, log_weight + log_kept - tilt * (noise + tilt / 2)), None

    start = jnp.zeros_like(points), jnp.zeros_like(points[0])
    (_, log_weight), _ = lax.scan(draw, start, (jnp.arange(len(mean)), mean, mixing, tilts, points))
    return jax.nn.logsumexp(log_weight) - math.log(len(log_weight))


@jax.custom_jvp
def _cut_normal(level: Array, log_kept: Array, uniform: Array) -> Array:
    """The standard normal above `-level` that leaves the share `uniform` of that law above itself.

    `log_kept` must be `log Φ(level)`.
    """
    in_tail = level < -_TAIL
    near = -jax.scipy.special.ndtri(uniform * jnp.exp(jnp.where(in_tail, 0, log_kept)))
    # Out there the tail area is close to φ(x) / (x + 1 / x), which one fixed-point step inverts.
    cut = jnp.where(in_tail, -level, _TAIL)
    square = cut**2 - 2 * jnp.log(uniform)
    far = jnp.sqrt(square - jnp.log((square + 2) / (cut**2 + 2)) * (1 - 1 / square))
    return jnp.where(in_tail, far, near)


@_cut_normal.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """A ratio of densities, where differentiating the rational approximations would take hundreds of products."""
    (level, _, uniform), x = primals, _cut_normal(*primals)
    in_tail = level < -_TAIL
    cut, far = jnp.where(in_tail, -level, 1), jnp.where(in_tail, x, 1)
    near = uniform * jnp.exp(jnp.where(in_tail, 0, (x - level) * (x + level) / 2))
    return x, -jnp.where(in_tail, (cut + 1 / cut) / (far + 1 / far), near) * tangents[0]


def _minimax_tilts(mean: Array, mixing: Array) -> Array:
    """The saddle point of the log-weight, found in terms of the tilted level of each variable.

    Any tilts give an unbiased estimate. They are differentiated, so that gradients are those of the estimate.
    """
    product = functools.partial(jnp.matmul, precision="highest")
    identity = jnp.eye(len(mean), dtype=mean.dtype)
    coupling = mixing + mixing.T + product(mixing, mixing.T)

    def residual(level: Array) -> Array:
        return level - mean - product(coupling, normal_log_cdf(level)[1])

    def jacobian(level: Array) -> Array:
        hazard = normal_log_cdf(level)[1]
        # How much of its variance a cut removes. The product cancels in the tail.
        removed = jnp.where(level < -30, 1 - 1 / (level**2 + 6), hazard * (level + hazard))
        return identity + coupling * removed

    def newton(residual: Callable[[Array], Array], start: Array) -> Array:
        def step(state: tuple) -> tuple:
            level, _, count = state
            change = jnp.linalg.solve(jacobian(level), residual(level))
            return level - change, jnp.max(jnp.abs(change) / (1 + jnp.abs(level))), count + 1

        def running(state: tuple[Array, ...]) -> Array:
            return (state[1] > jnp.finfo(mean.dtype).eps ** 0.5) & (state[2] < _MAX_STEPS)

        return lax.while_loop(running, step, (start, jnp.full((), jnp.inf, mean.dtype), jnp.int32(0)))[0]

    level = lax.custom_root(residual, mean, newton, lambda f, y: jnp.linalg.solve(jax.jacfwd(f)(y), y))
    return product(normal_log_cdf(level)[1], mixing)
