"""Turn what users pass into arrays, checking shapes, dtypes and options.

Without x64, JAX rounds 64-bit NumPy data to 32 bits on entry. The conversions here first do on
the host whatever keeps the meaning of such data.
"""

import operator
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

type ArrayLike = Any
"""An array, a number or nested lists of numbers."""

type Data = Array | np.ndarray
"""An array that may still be on the host."""


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def float_dtype(*arrays: Data) -> np.dtype:
    """The dtype of results: that of the arrays, widened to float32, or else JAX's default float."""
    floats = [x.dtype for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.result_type(jnp.float32, *floats) if floats else jnp.result_type(float)


def as_array(value: ArrayLike, name: str, *, ndim: int = 0) -> Data:
    """An array of real numbers with at least `ndim` axes, left on the host if it is there."""
    kind = type(value).__name__
    if not isinstance(value, Array | np.ndarray):
        try:
            value = np.asarray(value)
            if value.dtype == object:  # As from a data frame whose columns differ in type.
                value = np.array(value.tolist())
        except jax.errors.TracerArrayConversionError:
            value = jnp.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not an array; do its rows differ in length?") from error
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass plain values.")
    if not any(jnp.issubdtype(value.dtype, real) for real in (jnp.integer, jnp.floating, jnp.bool_)):
        raise TypeError(f"{name} must hold real numbers, but is a {kind} of dtype {value.dtype}.")
    if value.ndim < ndim:
        axes = "one axis" if ndim == 1 else f"{ndim} axes"
        raise ValueError(f"{name} needs at least {axes}, but has shape {value.shape}.")
    return value


def as_amounts(value: ArrayLike, name: str) -> Data:
    """Weights or a penalty, as floats where JAX would wrap 64-bit integers."""
    array = as_array(value, name)
    return array.astype(np.float64) if would_round(array) else array


def as_rows(value: ArrayLike, name: str) -> Data:
    """An array whose last axis runs over items."""
    array = as_array(value, name, ndim=1)
    if array.shape[-1] == 0:
        raise ValueError(f"{name} has no items: its shape is {array.shape}.")
    return array


def as_mask(where: ArrayLike | None) -> Data | None:
    if where is None:
        return None
    mask = as_array(where, "where")
    if mask.dtype != bool:
        raise TypeError(f"where must be boolean, but has dtype {mask.dtype}; use where.astype(bool).")
    return mask


def would_round(array: Data) -> bool:
    """Whether JAX would narrow this array on entry."""
    return isinstance(array, np.ndarray) and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype


def as_indices(value: ArrayLike, name: str) -> Data:
    """Positions or ids, of which no bad one wraps or rounds into a good one."""
    array = as_rows(value, name)
    if not would_round(array):
        return array
    if array.dtype.kind != "f" and array.view(np.uint64).max(initial=0) < 2**31:
        return array.astype(np.int32)
    whole = (array == np.floor(array)) & (array >= 0) & (array < 2**31)
    return np.where(whole, array, -1).astype(np.int32)


def to_int32(indices: Data) -> Array:
    """The device half of `as_indices`: what int32 cannot hold becomes negative."""
    indices = jax.lax.stop_gradient(jnp.asarray(indices))
    narrow = indices.astype(jnp.int32)
    if jnp.issubdtype(indices.dtype, jnp.floating) or indices.dtype.itemsize > 4:
        return jnp.where(narrow == indices, narrow, -1)
    return narrow


def as_keys(value: ArrayLike, name: str) -> Data:
    """Values that are only compared along the last axis. Their order, ties, sign and NaNs survive."""
    array = as_rows(value, name)
    if not would_round(array):
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if np.array_equal(narrow, array, equal_nan=array.dtype.kind == "f"):
        return narrow
    order = np.argsort(array, axis=-1)
    ordered = np.take_along_axis(np.asarray(array), order, -1)
    steps = np.zeros(array.shape, np.int32)
    steps[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    dense = np.empty(array.shape, np.float32)
    np.put_along_axis(dense, order, steps.cumsum(-1), -1)
    dense[array < 0] -= array.shape[-1]
    dense[np.isnan(np.asarray(array))] = np.nan
    return dense


def as_scores(value: ArrayLike, where: Data | None = None) -> Data:
    """Scores that matter only through their differences along the last axis, less their common offset."""
    scores = as_rows(value, "scores")
    if not would_round(scores):
        return scores
    scores = np.asarray(scores, np.float64)
    size = np.where(np.isfinite(scores), np.abs(scores), np.inf)
    if where is not None and not is_traced(where):
        size = np.where(where, size, np.inf)
        scores = np.broadcast_to(scores, size.shape)
    # Subtracting the score nearest to zero at most doubles the size of any other.
    offset = np.take_along_axis(np.asarray(scores), size.argmin(-1, keepdims=True), -1)
    with np.errstate(over="ignore"):
        return (scores - np.where(np.isfinite(offset), offset, 0)).astype(np.float32)


def common_shape(where: Data | None = None, **arrays: Data | None) -> tuple[int, ...]:
    """The broadcast shape of arrays that must agree on their last axis, and of their mask."""
    shapes = {name: x.shape for name, x in arrays.items() if x is not None}
    if len({shape[-1] for shape in shapes.values()}) > 1:
        raise ValueError(f"the numbers of items (the last axis) differ: {_describe(shapes)}.")
    if where is None:
        return broadcast_shape(**shapes)
    shape = broadcast_shape(**shapes, where=where.shape)
    if shape[-1] != next(iter(shapes.values()))[-1]:
        raise ValueError(f"where has more items than the data: {_describe(shapes | {'where': shape})}.")
    return shape


def broadcast_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"shapes do not broadcast: {_describe(shapes)}.") from None


def _describe(shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())


def as_size(value: Any, name: str, *, least: int = 1) -> int:
    """A static whole number."""
    if is_traced(value):
        raise TypeError(f"{name} sets a shape, so it must be a Python int, not a traced value.")
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, but is {value!r}.") from None
    if size < least:
        raise ValueError(f"{name} must be at least {least}, but is {size}.")
    return size


def as_shape(shape: int | Collection[int]) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(as_size(size, "each size in shape", least=0) for size in sizes)


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, but is {value!r}.")
