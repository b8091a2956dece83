"""Keep kernels fast under `vmap`, and lift functions of one data set to many."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


def stacked[T](kernel: Callable[..., T], *arrays: Any, num_axes: int) -> T:
    """Call a kernel that maps over one leading axis on arrays that share `num_axes` of them.

    Axes added by `vmap` join that axis too, so that the kernel keeps the layout it was tuned for.
    The call is not differentiable.
    """
    batch = jax.tree.leaves(arrays)[0].shape[:num_axes]
    flat = custom_vmap(lambda *rows: kernel(*rows))  # Bare, it would batch the default arguments too.

    @flat.def_vmap
    def _(size: int, batched: list[Any], *arrays: Any) -> tuple[T, Any]:
        full = jax.tree.map(lambda has, x: x if has else jax.lax.broadcast(x, [size]), tuple(batched), arrays)
        result = stacked(kernel, *full, num_axes=2)
        return result, jax.tree.map(lambda _: True, result)

    rows = jax.tree.map(lambda x: x.reshape(math.prod(batch), *x.shape[num_axes:]), arrays)
    return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), flat(*rows))


def in_chunks[T](kernel: Callable[..., T], cells_per_row: int, *, least: int = 1) -> Callable[..., T]:
    """Run a kernel that maps over one leading axis on as many rows at a time as the CPU's cache holds, or `least`."""

    def chunked(*arrays: Any) -> T:
        num_rows = len(jax.tree.leaves(arrays)[0])
        budget = 2**16 if jax.default_backend() == "cpu" else 2**26
        num_chunks = -(-num_rows // max(least, budget // cells_per_row))
        if num_chunks <= 1:
            return kernel(*arrays)
        rows = jnp.arange(num_chunks * -(-num_rows // num_chunks)).reshape(num_chunks, -1) % num_rows
        result = jax.lax.map(lambda chunk: kernel(*jax.tree.map(lambda x: x[chunk], arrays)), rows)
        return jax.tree.map(lambda x: x.reshape(rows.size, *x.shape[2:])[:num_rows], result)

    return chunked


def rowwise[T](kernel: Callable[..., T]) -> Callable[..., T]:
    """Extend a kernel on `[n, m]` integer arrays to any leading axes, which broadcast."""

    @functools.wraps(kernel)
    def broadcasting(*arrays: Array) -> T:
        rows = jnp.broadcast_arrays(*arrays)
        return stacked(kernel, *rows, num_axes=rows[0].ndim - 1)

    return broadcasting


@custom_vmap
def anywhere(flags: Array) -> Array:
    """`any`, over vmapped axes too, so that a `cond` on it stays a real branch."""
    return jnp.any(flags)


@anywhere.def_vmap
def _(axis_size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False


def over_leading[T](function: Callable[..., T], num_axes: int) -> Callable[..., T]:
    """`vmap` over the first `num_axes` axes of every argument."""
    for _ in range(num_axes):
        function = jax.vmap(function)
    return function


def per_parameter[T](kernel: Callable[..., T], rows: Array, params: Sequence[Array], ndims: Sequence[int]) -> T:
    """Broadcast `kernel(rows[n, m], *params) -> [n]`, whose parameters have `ndims` axes of their own.

    All the rows that share their parameters go in one call, so that a normalizer is computed once for them.
    """
    batch, params = flat_parameters(params, ndims)
    shape = jnp.broadcast_shapes(batch, rows.shape[:-1])
    own = [axis for axis in range(-len(batch), 0) if batch[axis] != 1]
    front = list(range(len(own)))
    rows = jnp.moveaxis(jnp.broadcast_to(rows, (*shape, rows.shape[-1])), [axis - 1 for axis in own], front)
    grouped = rows.reshape(math.prod(batch), math.prod(rows.shape[len(own) : -1]), rows.shape[-1])
    result = jax.vmap(kernel)(grouped, *params) if own else kernel(grouped[0], *(x[0] for x in params))
    return jax.tree.map(lambda x: jnp.moveaxis(x.reshape(rows.shape[:-1]), front, own), result)


def flat_parameters(params: Sequence[Array], ndims: Sequence[int]) -> tuple[tuple[int, ...], list[Array]]:
    """The batch shape that parameters broadcast to, and each of them with those axes merged into one."""
    cores = [x.shape[x.ndim - ndim :] for x, ndim in zip(params, ndims, strict=True)]
    batch = jnp.broadcast_shapes(*(x.shape[: x.ndim - ndim] for x, ndim in zip(params, ndims, strict=True)))
    pairs = zip(params, cores, strict=True)
    return batch, [jnp.broadcast_to(x, batch + core).reshape((math.prod(batch), *core)) for x, core in pairs]
