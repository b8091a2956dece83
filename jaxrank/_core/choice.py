"""Categorical draws for many rows at once, from one uniform number each."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

_CHUNK = 16


def fold[T](step: Callable[[T, Array, Array], T], state: T, rows: Array) -> T:
    """`state = step(state, index, row)` down the first axis, and then for a few rows of zeros.

    Chunks are unrolled: XLA's CPU back end takes up to 50 times longer for a reduction over that axis.
    """
    num_chunks = -(-len(rows) // _CHUNK)
    width = -(-len(rows) // num_chunks)
    rows = jnp.pad(rows, [(0, num_chunks * width - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    def run(state: T, chunk: tuple[Array, Array]) -> tuple[T, None]:
        for i, row in enumerate(chunk[1]):
            state = step(state, chunk[0] + i, row)
        return state, None

    if num_chunks == 1:
        return run(state, (jnp.int32(0), rows))[0]
    starts = width * jnp.arange(num_chunks, dtype=jnp.int32)
    return lax.scan(run, state, (starts, rows.reshape(num_chunks, width, *rows.shape[1:])))[0]


def column_sums(rows: Array) -> Array:
    return fold(lambda total, _, row: total + row, jnp.zeros_like(rows[0]), rows)


def choose(weights: Array, uniform: Array) -> tuple[Array, Array]:
    """For each column of `[k, n]` weights, an index in proportion to them, and their sum. No zero weight is chosen."""
    total = column_sums(weights)
    bar = uniform * total

    def visit(state: tuple[Array, Array], index: Array, weight: Array) -> tuple[Array, Array]:
        passed, chosen = state
        return passed + weight, jnp.where((passed <= bar) & (weight > 0), index, chosen)

    return fold(visit, (jnp.zeros_like(bar), jnp.zeros_like(bar, jnp.int32)), weights)[1], total


def categorical(log_weights: Array, uniform: Array) -> Array:
    """Draws from one vector of weights, by searching its running sum."""
    ends = jnp.cumsum(jnp.exp(log_weights - log_weights.max()))
    method = "compare_all" if len(ends) <= 32 else "scan"
    return jnp.searchsorted(ends[:-1], uniform * ends[-1], method=method).astype(jnp.int32)
