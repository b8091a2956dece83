"""Report bad values: an error where they are concrete, NaN or -1 where they are traced.

A jitted kernel returns `mark(value, ok)`. Its wrapper hands that to `report`, together with
functions that look for the cause on the host, so that good input pays only for the test.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.inputs import ArrayLike, float_dtype, is_traced

Cause = Callable[[], str | None]


def mark(value: Array, ok: Array) -> tuple[Array, Array]:
    """Spoil `value` wherever `ok`, which covers its leading axes, is false; also return `ok.all()`."""
    return spoil(value, ok), jnp.all(ok)


def spoil(value: Array, ok: Array) -> Array:
    ok = ok.reshape(ok.shape + (1,) * (value.ndim - ok.ndim))
    if jnp.issubdtype(value.dtype, jnp.integer):
        return jnp.where(ok, value, -1)
    # A product, because selecting NaN would leave the gradient at zero.
    return value * jnp.where(ok, 1, jnp.nan).astype(value.dtype)


def report[T](result: tuple[T, Array | np.bool], *causes: Cause) -> T:
    """Unpack `(value, ok)`, raising the first cause found if `ok` is concrete and false."""
    value, ok = result
    if is_traced(ok) or ok:
        return value
    found = (message for cause in causes if (message := cause()))
    raise ValueError(next(found, "the input holds values that are not valid."))


def on_host(value: ArrayLike) -> np.ndarray:
    """A concrete array as NumPy, also where `grad` is following it."""
    return np.asarray(jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, value))


def first_row(bad: np.ndarray, name: str) -> tuple[tuple[int, ...], str]:
    """The index of the first true entry, and words for it such as "row 3 of ranks"."""
    index = tuple(int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
    if not index:
        return index, name
    return index, f"row {index[0] if len(index) == 1 else index} of {name}"


def must(
    value: ArrayLike, name: str, holds: Callable[[np.ndarray], Any], requirement: str, where: ArrayLike | None = None
) -> Cause:
    """The cause that names the first observed entry of `value` for which `holds` is false."""

    def cause() -> str | None:
        if value is None:
            return None
        array, mask = np.broadcast_arrays(on_host(value), True if where is None else on_host(where))
        bad = ~np.asarray(holds(array)) & mask
        if not bad.any():
            return None
        index, _ = first_row(bad, name)
        if not index:
            return f"{name} must be {requirement}, but is {array}."
        return f"{name} must be {requirement}, but row {index[0]} is not: {name}{list(index)} = {array[index]}."

    return cause


def valid_ranks(ranks: Array, where: Array | None) -> Array:
    """Whether each row is a ranking, perhaps tied or incomplete: no observed rank is NaN or negative."""
    return jnp.all(ranks >= 0 if where is None else (ranks >= 0) | ~where, axis=-1)


def bad_ranks(ranks: ArrayLike, where: ArrayLike | None) -> Cause:
    requirement = "0 or more (mark an item that was not observed with where=False)"
    return must(ranks, "ranks", lambda x: x >= 0, requirement, where)


def valid_amounts(amounts: Any) -> Any:
    """For weights and penalties, on the host or the device."""
    return (amounts >= 0) & (amounts < np.inf)


def bad_amounts(amounts: ArrayLike, name: str, where: ArrayLike | None = None) -> Cause:
    def holds(x: np.ndarray) -> np.ndarray:
        return valid_amounts(x) & (x <= np.finfo(float_dtype()).max)

    return lambda: must(amounts, name, holds, f"finite in {float_dtype()} and 0 or more", where)()


def not_finite(values: ArrayLike, name: str) -> Cause:
    def holds(x: np.ndarray) -> np.ndarray:
        return np.abs(x) <= np.finfo(float_dtype()).max

    return lambda: must(values, name, holds, f"finite in {float_dtype()}")()


def has_nan(values: ArrayLike, name: str, where: ArrayLike | None = None) -> Cause:
    return must(values, name, lambda x: x == x, "free of NaN", where)


def not_permutation(value: ArrayLike, name: str) -> Cause:
    def cause() -> str | None:
        if value is None:
            return None
        array = on_host(value).astype(np.float64)
        size = array.shape[-1]
        bad = np.any(np.sort(array) != np.arange(size), axis=-1)
        if not bad.any():
            return None
        index, label = first_row(bad, name)
        row = array[index]
        outside = ~np.isin(row, np.arange(size))
        if np.array_equal(np.sort(row), np.arange(1, size + 1)):
            why = "it looks 1-based: subtract 1"
        elif len(np.unique(row)) < size and np.isin(row, np.arange(size + 1)).all():
            why = "it has ties or repeats"
        else:
            why = f"it holds {row[outside][0]:.15g}"
        shown = np.array2string(on_host(value)[index], threshold=12, separator=", ")
        return f"{label} is not a permutation of 0..{size - 1}; {why}. It is {shown}."

    return cause
