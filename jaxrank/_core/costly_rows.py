"""Run a kernel that needs far more scratch memory than its input, a few rows at a time.

Derivatives are taken inside each chunk, so that only their results outlive it. The loop over chunks
is then never differentiated, which lets it skip rows and take in the axes that `vmap` adds.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import stacked

Kernel = Callable[[Array, Any], Array]


def costly_rows(kernel: Kernel, x: Array, facts: Any, needed: Array, cells_per_row: int, least: int = 1) -> Array:
    """`kernel(x, facts)` in the needed rows and 0 in the others, differentiable in `x` to any order.

    The kernel maps `[n, d]` floats, and a tree of `[n, ...]` integers or flags, to one number per row.
    Here the rows may lie along any number of axes: those of `needed`. A chunk has at least `least` rows.
    """
    budget = 2**14 if jax.default_backend() == "cpu" else 2**22
    width = 1 << (max(least, budget // cells_per_row).bit_length() - 1)

    @functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
    def derivatives(order: int, x: Array, facts: Any, needed: Array) -> list[Array]:
        chunked = functools.partial(_where_needed, functools.partial(_derivatives, kernel, order), width)
        return stacked(chunked, x, facts, needed, num_axes=needed.ndim)

    @derivatives.defjvp
    def _(order: int, primals: tuple, tangents: tuple) -> tuple[list[Array], list[Array]]:
        found, change = derivatives(order + 1, *primals), tangents[0]
        spread = [jnp.expand_dims(change, range(-1 - k, -1)) for k in range(order + 1)]
        return found[:-1], [jnp.sum(higher * dx, -1) for higher, dx in zip(found[1:], spread, strict=True)]

    return derivatives(0, x, facts, needed)[0]


def _derivatives(kernel: Kernel, order: int, x: Array, facts: Any) -> list[Array]:
    """Each row's value, gradient, Hessian and so on, up to `order`."""
    if order == 0:
        return [kernel(x, facts)]
    if order == 1:
        value, pull_back = jax.vjp(lambda x: kernel(x, facts), x)
        return [value, *pull_back(jnp.ones_like(value))]

    def along(direction: Array) -> tuple[list[Array], Array]:
        lower = functools.partial(_derivatives, kernel, order - 1, facts=facts)
        found, changes = jax.jvp(lower, (x,), (jnp.broadcast_to(direction, x.shape),))
        return found, changes[-1]

    found, highest = lax.map(along, jnp.eye(x.shape[1], dtype=x.dtype))
    return [*(copies[0] for copies in found), jnp.moveaxis(highest, 0, -1)]


def _where_needed(kernel: Callable[..., list[Array]], width: int, x: Array, facts: Any, needed: Array) -> list[Array]:
    num_rows = len(x)
    width = max(1, min(width, num_rows))
    kernel = jax.jit(kernel)  # So that it is traced once for its shapes and its code.
    chunk = jax.tree.map(lambda a: jax.ShapeDtypeStruct((width, *a.shape[1:]), a.dtype), (x, facts))
    results = [jnp.zeros((num_rows, *a.shape[1:]), a.dtype) for a in jax.eval_shape(kernel, *chunk)]
    if num_rows == 0:
        return results
    queue, count = jnp.nonzero(needed, size=num_rows)[0], needed.sum()

    def run(index: Array, results: list[Array]) -> list[Array]:
        rows = queue[jnp.minimum(index * width + jnp.arange(width), count - 1)]
        found = kernel(*jax.tree.map(lambda a: a[rows], (x, facts)))
        return [result.at[rows].set(new) for result, new in zip(results, found, strict=True)]

    return lax.fori_loop(0, -(-count // width), run, results)
