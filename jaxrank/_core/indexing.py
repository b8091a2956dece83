"""Gathers and scatters within rows.

They go through flat indices, which XLA's CPU back end runs up to twice as fast as batched ones.
Callers keep indices in range, or one bad row would spill into the next.
"""

import jax.numpy as jnp
from jax import Array

MAX_CELLS = 2**31 - 1


def row_starts(num_rows: int, width: int) -> Array:
    if num_rows * width > MAX_CELLS:
        raise ValueError(f"{num_rows} rows of {width} items pass the limit of 2^31 cells; split the batch.")
    return jnp.arange(num_rows, dtype=jnp.int32) * width


def take(values: Array, flat: Array) -> Array:
    """`values.ravel()[flat]`."""
    if flat.size == 0:
        return jnp.zeros(flat.shape, values.dtype)
    return values.ravel().at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(flat: Array, values: Array, size: int) -> Array:
    """The transpose of `take`: a vector that sums the values sent to each index."""
    target = jnp.zeros(size, values.dtype).at[flat.ravel()]
    return target.add(values.ravel(), mode="promise_in_bounds", wrap_negative_indices=False)


def gather(values: Array, columns: Array) -> Array:
    """`result[r, j] = values[r, columns[r, j]]`."""
    return take(values, columns + row_starts(*values.shape)[:, None])


def scatter(values: Array, columns: Array, fill: int = 0) -> Array:
    """`result[r, columns[r, j]] = values[r, j]`; cells that no column names hold `fill`."""
    flat = columns + row_starts(*columns.shape)[:, None]
    target = jnp.full(columns.size, fill, values.dtype).at[flat.ravel()]
    values = jnp.broadcast_to(values, columns.shape).ravel()
    return target.set(values, mode="promise_in_bounds", wrap_negative_indices=False).reshape(columns.shape)
