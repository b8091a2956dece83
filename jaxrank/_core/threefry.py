"""Random numbers from Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011), which is JAX's own generator.

On CPU, JAX runs its rounds as a loop over whole arrays. Written out they fuse, and take an eighth of the time.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def encrypt(seed: Array, a: Array, b: Array) -> tuple[Array, Array]:
    keys = seed[0], seed[1], seed[0] ^ seed[1] ^ np.uint32(0x1BD11BDA)
    a, b = a + keys[0], b + keys[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            a = lax.add(a, b)
            b = lax.shift_left(b, np.uint32(turn)) | lax.shift_right_logical(b, np.uint32(32 - turn))
            b = lax.bitwise_xor(a, b)
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return a, b


def as_seeds(key: Array, shape: tuple[int, ...] = ()) -> Array:
    return jax.random.bits(key, (*shape, 2), jnp.uint32)


def draw_in_chunks(draw: Callable[[Array, int], Array], key: Array, num_rows: int, cells_per_row: int) -> Array:
    """Join the rows of calls `draw(seed, count)` that each fit in the cache."""
    budget = 2**15 if jax.default_backend() == "cpu" else 2**25
    num_chunks = -(-num_rows // max(64, budget // cells_per_row))
    if num_chunks == 1:
        return draw(as_seeds(key), num_rows)
    chunks = lax.map(lambda seed: draw(seed, -(-num_rows // num_chunks)), as_seeds(key, (num_chunks,)))
    return chunks.reshape(-1, *chunks.shape[2:])[:num_rows]


def bits(seed: Array, stream: Array | int, shape: tuple[int, ...]) -> Array:
    """Random uint32 words. Each number `stream` gives independent ones from the same seed."""
    counter = lax.iota(jnp.uint32, math.prod(shape))
    a, b = encrypt(seed, counter, jnp.full_like(counter, stream))
    return lax.optimization_barrier(a ^ b).reshape(shape)


def uniform(seed: Array, stream: Array | int, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
    """Strictly between 0 and 1."""
    digits = min(jnp.finfo(dtype).nmant, 31)
    return ((bits(seed, stream, shape) >> 32 - digits).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-digits
