"""Group operations on permutations of `0..m-1`."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32

from jaxrank._core import lehmer
from jaxrank._core.batching import rowwise
from jaxrank._core.checks import mark, not_permutation, report
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.indexing import gather, scatter
from jaxrank._core.inputs import ArrayLike, Data, as_indices, as_size, common_shape, to_int32

MAX_ENUMERATED_ITEMS = 10


def identity(num_items: int) -> Int32[Array, " m"]:
    """The ranking that puts item 0 first, item 1 second, and so on."""
    return jnp.arange(as_size(num_items, "num_items"), dtype=jnp.int32)


def compose(a: ArrayLike, b: ArrayLike) -> Int32[Array, "*batch m"]:
    """The product `(a * b)[i] = a[b[i]]`.

    `compose(ranks, g)` renames the items, and `compose(g, ranks)` moves the positions.

    Example:
        >>> compose([1, 0, 2], [2, 0, 1]).tolist()
        [2, 1, 0]
    """
    return operate(gather, a=a, b=b)


def inverse(permutation: ArrayLike) -> Int32[Array, "*batch m"]:
    """The permutation that undoes this one.

    Example:
        >>> inverse([1, 2, 0]).tolist()
        [2, 0, 1]
    """
    return operate(invert, permutation=permutation)


def reverse(ranks: ArrayLike) -> Int32[Array, "*batch m"]:
    """The opposite ranking, `m - 1 - ranks`.

    Example:
        >>> reverse([1, 2, 0]).tolist()
        [1, 0, 2]
    """
    return operate(_reverse, ranks=ranks)


def is_permutation(values: ArrayLike) -> Bool[Array, "*batch"]:
    """Whether each row holds each of `0..m-1` once.

    Example:
        >>> is_permutation([[1, 0, 2], [1, 1, 1], [1, 2, 3]]).tolist()
        [True, False, False]
    """
    return _is_permutation(as_indices(values, "values"))


def all_rankings(num_items: int) -> Int32[Array, "factorial m"]:
    """All `m!` rank vectors in lexicographic order, for up to 10 items.

    Example:
        >>> all_rankings(3).tolist()
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]
    """
    if as_size(num_items, "num_items") > MAX_ENUMERATED_ITEMS:
        raise ValueError(
            f"all_rankings lists m! rows and is limited to {MAX_ENUMERATED_ITEMS} items, but num_items is "
            f"{num_items}. Draw uniform rankings instead, with mallows.sample at concentration 0."
        )
    return _all_rankings(int(num_items))


def operate(kernel: Callable[..., Array], **arguments: ArrayLike) -> Array:
    """Run a kernel on `[n, m]` permutations, with broadcasting and checks."""
    arrays = {name: as_indices(value, name) for name, value in arguments.items()}
    common_shape(None, **arrays)
    causes = (not_permutation(value, name) for name, value in arguments.items())
    return report(_operate(kernel, *arrays.values()), *causes)


@functools.partial(jax.jit, static_argnums=0)
def _operate(kernel: Callable[..., Array], *arrays: Data) -> tuple[Array, Array]:
    rows = [to_int32(x) for x in arrays]
    ok = functools.reduce(jnp.logical_and, map(are_permutations, rows))
    return mark(rowwise(kernel)(*(jnp.clip(x, 0, x.shape[-1] - 1) for x in rows)), ok)


def invert(rows: Array) -> Array:
    return scatter(jnp.arange(rows.shape[1], dtype=jnp.int32), rows)


def _reverse(rows: Array) -> Array:
    return rows.shape[1] - 1 - rows


@jax.jit
def _is_permutation(values: Data) -> Array:
    return are_permutations(to_int32(values))


@functools.partial(jax.jit, static_argnums=0)
def _all_rankings(size: int) -> Array:
    place_values = jnp.array([math.factorial(size - 1 - i) for i in range(size)], jnp.int32)
    digits = jnp.arange(math.factorial(size), dtype=jnp.int32)[:, None] // place_values
    return lehmer.decode(digits % jnp.arange(size, 0, -1, dtype=jnp.int32))
