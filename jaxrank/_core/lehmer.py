"""Lehmer codes: `code[i]` counts the later entries of a permutation that are smaller than entry `i`.

Put another way, entry `i` is the `code[i]`-th smallest value that is still unused. Short rows are
converted directly. Long rows are cut into halves, each numbered among the values unused at its start.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import rowwise
from jaxrank._core.counting import search
from jaxrank._core.sums import integer_sum

_LEAF = 512


@rowwise
def encode(x: Array) -> Array:
    size = x.shape[1]
    leaves = _pad(x, jnp.arange(size, 2 * size, dtype=x.dtype)).reshape(-1, _padded_size(size))
    while leaves.shape[1] > _LEAF:
        first, second = jnp.split(leaves, 2, axis=1)
        second -= search(jnp.sort(first, stable=False), second)
        leaves = jnp.concatenate([first, second], axis=1).reshape(-1, first.shape[1])
    index = jnp.arange(leaves.shape[1])
    used = (leaves[:, None, :] < leaves[:, :, None]) & (index < index[:, None])
    count = integer_sum(used.astype(jnp.int32))
    return (leaves - count).reshape(len(x), _padded_size(size))[:, :size]


@rowwise
def decode(code: Array) -> Array:
    size = code.shape[1]
    padded = _padded_size(size)
    width = padded
    while width > _LEAF:
        width //= 2
    dtype = jnp.int8 if size <= 116 else jnp.int16 if padded <= 2**14 else jnp.int32
    leaves = _pad(code, jnp.zeros(size, code.dtype)).reshape(-1, width)
    leaves = _decode_columns(leaves.T.astype(dtype)).T.astype(jnp.int32)
    while leaves.shape[1] < padded:
        first, second = jnp.split(leaves.reshape(-1, 2 * leaves.shape[1]), 2, axis=1)
        gaps = jnp.sort(first, stable=False) - jnp.arange(first.shape[1], dtype=jnp.int32)
        second += search(gaps, second + 1)
        leaves = jnp.concatenate([first, second], axis=1)
    return leaves[:, :size]


def _decode_columns(code: Array) -> Array:
    """Each entry steps over the values taken before it, last first, in bytes with the rows innermost."""
    size = len(code)
    num_chunks = -(-size // 12)
    chunk = -(-size // num_chunks)
    code = lax.optimization_barrier(jnp.pad(code, ((0, num_chunks * chunk - size), (0, 0))))
    index = jnp.arange(len(code), dtype=code.dtype)[:, None]

    def step_over(x: Array, last: Array) -> tuple[Array, None]:
        # The next chunk is rolled to the front: XLA does not vectorize this update done in place.
        x = jnp.roll(x, chunk, axis=0)
        taken = x[:chunk]
        for i in reversed(range(chunk)):
            x += (index > i) & (x >= taken[i]) & (index <= last)
        return x, None

    return lax.scan(step_over, code, index[chunk - 1 :: chunk])[0][:size]


def _padded_size(size: int) -> int:
    """The least size that halves evenly down to a leaf."""
    num_leaves = 1 << ((size - 1) // _LEAF).bit_length()
    return num_leaves * -(-size // num_leaves)


def _pad(rows: Array, filler: Array) -> Array:
    extra = _padded_size(rows.shape[1]) - rows.shape[1]
    return jnp.concatenate([rows, jnp.broadcast_to(filler[:extra], (len(rows), extra))], axis=1)
