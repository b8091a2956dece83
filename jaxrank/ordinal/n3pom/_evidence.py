"""Choose each effect's penalty by how strongly the data say that it varies.

The penalty is a normal prior on the effect's variation. Around a fit with constant effects the likelihood is
taken as normal too, so that the evidence for any prior has a closed form. Each effect is either constant or has
the common prior; the share of the latter and that prior's width are averaged over (Carbonetto and Stephens, 2012).
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank.ordinal._censored import Spans
from jaxrank.ordinal._curves import BEND_PENALTY, LOW, SLOPE_PENALTY, SPAN, Curves, slope_roughness
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._sample import Axes, Rows

_product = functools.partial(jnp.matmul, precision="highest")

# A variation is a sum of cosines, scaled so that the penalty is its strength times half the sum of their squares.
_RATES = np.pi * np.arange(1, 7)
_SIZES = 1 / (_RATES * np.sqrt(1 + BEND_PENALTY * _RATES**2))
_STRENGTHS = np.geomspace(0.03, 3, 9)
_NUM_SHARES, _DOUBTFUL = 40, 0.2
_NUM_SWEEPS = 20
_CHUNK = 4096
LARGEST = 1e6


def penalties(link: Link, rows: Rows, axes: Axes, constant: Curves) -> Array:
    """One strength for each covariate, from curves that were fitted with constant effects."""
    score, information = _normal_form(link, rows, axes, constant)
    size, dtype = len(score), score.dtype
    index = jnp.arange(size)
    curvatures, turns = jnp.linalg.eigh(information[index, :, index])
    curvatures, variances = jnp.maximum(curvatures, 0), jnp.asarray(1 / _STRENGTHS, dtype)
    shares = jnp.asarray(np.geomspace(0.3 / size, 0.99, _NUM_SHARES), dtype)[:, None, None]

    def beliefs(evidence: Array) -> Array:
        """`[k, g]`: the chance that effect k varies, and by the g-th variance."""
        either = jnp.logaddexp(jnp.log1p(-shares), jnp.log(shares) + evidence)
        joint = jax.nn.softmax(either.sum(1, keepdims=True), axis=(0, 2))
        return jnp.sum(joint * jnp.exp(jnp.log(shares) + evidence - either), axis=0)

    def update(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Weigh one effect, given the others' means."""
        means, evidence = state
        k = count % size
        left = _product(score[k] - jnp.sum(information[k] * means.at[k].set(0), axis=(1, 2)), turns[k])
        gains = variances[:, None] * curvatures[k]
        fitted = left * variances[:, None] / (1 + gains)
        evidence = evidence.at[k].set(jnp.sum(left * fitted - jnp.log1p(gains), axis=1) / 2)
        return means.at[k].set(_product(turns[k], _product(beliefs(evidence)[k], fitted))), evidence

    start = jnp.zeros_like(score), jnp.zeros((size, len(variances)), dtype)
    chances = beliefs(lax.fori_loop(0, _NUM_SWEEPS * size, update, start)[1])
    varies = chances.sum(1)
    strength = jnp.exp(_product(chances.sum(0), -jnp.log(variances)) / varies.sum())
    return jnp.fmin(strength * (1 - _DOUBTFUL) / jnp.maximum(varies - _DOUBTFUL, 0), LARGEST)


def _normal_form(link: Link, rows: Rows, axes: Axes, constant: Curves) -> tuple[Array, Array]:
    """The `[d, j]` score and `[d, j, d, j]` information of the cosines, with all other parameters profiled out."""
    (num_rows, size), dtype, whitening = rows.z.shape, rows.z.dtype, axes.whitening()
    num_slopes = len(constant.slopes)
    num_others = num_slopes + 1 + size

    def of_row(spans: Spans, z: Array, weight: Array) -> tuple[Array, Array, Array]:
        def changes(u: Array) -> tuple[Array, Array]:
            """How each parameter moves `f` and its slope. The slopes of `a` move by factors."""
            of_a = jax.jacfwd(lambda slopes: dataclasses.replace(constant, slopes=slopes).a(u))(constant.slopes)
            level, angles = jnp.append(_product(z, whitening), 1), _RATES.astype(dtype) * (u - LOW) / SPAN
            waves = _SIZES.astype(dtype) * jnp.cos(angles), -(_SIZES * _RATES / SPAN).astype(dtype) * jnp.sin(angles)
            value, slope = (
                jnp.concatenate([own * constant.slopes, shift, jnp.outer(z, wave).ravel()])
                for own, shift, wave in zip(of_a, (level, 0 * level), waves, strict=True)
            )
            return value, slope

        def term(pair: Array) -> Array:
            return spans.log_likelihood(link, *pair)

        pair, design = jnp.stack(spans.pair(lambda u: constant.logit(u, z))), jnp.stack(spans.pair(changes))
        slope, bend = (jnp.where(weight > 0, weight * x, 0) for x in (jax.grad(term)(pair), jax.hessian(term)(pair)))
        return design, slope, -jnp.sum(bend[:, :, None] * design, axis=1)

    def add(totals: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        chunk = jax.tree.map(lambda x: x[jnp.minimum(index, num_rows - 1)], rows)
        parts = jax.vmap(of_row)(chunk.spans, chunk.z, chunk.weights * (index < num_rows))
        design, slope, bent = (x.reshape(-1, *x.shape[2:]) for x in parts)
        return (totals[0] + _product(slope, design), totals[1] + _product(design.T, bent)), None

    # The sums start from the penalty on the slopes of a.
    steps = np.pad(np.diff(np.eye(num_slopes), axis=0), ((0, 0), (0, 1 + size + size * len(_RATES)))).astype(dtype)
    changes = jnp.diff(jnp.log(constant.slopes))
    forces = jax.grad(slope_roughness)(changes)
    stiffness = jnp.where(changes == 0, 2 * SLOPE_PENALTY, forces / changes)
    prior = -_product(forces, steps), _product(stiffness * steps.T, steps)
    num_chunks = -(-num_rows // _CHUNK)
    chunks = jnp.arange(num_chunks * -(-num_rows // num_chunks)).reshape(num_chunks, -1)
    (score, information), _ = lax.scan(add, prior, chunks)

    # Rounding must not make the matrix indefinite, nor a constant column singular.
    information += jnp.diag(100 * jnp.finfo(dtype).eps * information.diagonal() + 1e-6)
    others, own = slice(num_others), slice(num_others, None)
    factor = jax.scipy.linalg.cho_factor(information[others, others])
    explained = jax.scipy.linalg.cho_solve(factor, information[others, own]).T
    score = score[own] - _product(explained, score[others])
    information = information[own, own] - _product(explained, information[others, own])
    return score.reshape(size, -1), information.reshape(size, len(_RATES), size, -1)
