"""Move thresholds between origins without the rounding of a product that is far from 0."""

import jax.numpy as jnp
from jax import Array, lax


def minus_product(values: Array, a: Array, b: Array) -> Array:
    """`values - sum(a * b)` over the last axis of `a` and `b`, as if in twice the precision."""
    plain = values - jnp.sum(a * b, axis=-1)
    bits = jnp.finfo(plain.dtype).nmant
    values, a, b = lax.stop_gradient((values, a, b))
    # Products of half-length numbers are exact, and so are sums of multiples of one power of 2.
    products = jnp.concatenate([-p * q for p in _halves(a, bits) for q in _halves(b, bits)], axis=-1)
    terms = jnp.concatenate([values[..., None], jnp.broadcast_to(products, (*values.shape, products.shape[-1]))], -1)
    size = jnp.abs(terms).sum(-1, keepdims=True) + 1
    unit = lax.reduce_precision(size, jnp.finfo(plain.dtype).nexp, 0) * 2.0 ** (2 - bits)
    coarse = jnp.round(terms / unit) * unit
    exact = coarse.sum(-1) + (terms - coarse).sum(-1)
    return jnp.where(jnp.isfinite(plain), exact + (plain - lax.stop_gradient(plain)), plain)


def _halves(x: Array, bits: int) -> tuple[Array, Array]:
    high = lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, (bits - 1) // 2)
    return high, x - high
