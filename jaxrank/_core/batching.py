"""Keep kernels fast under `vmap`, and lift functions of one data set to many."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

T = TypeVar("T")


def rowwise(kernel: Callable[..., T]) -> Callable[..., T]:
    """Extend a kernel on `[n, m]` arrays to any leading axes, which broadcast.

    Axes added by `vmap` join the rows too, so that the kernel keeps the layout it was tuned for.
    The kernel is not differentiable.
    """
    flat = custom_vmap(kernel)

    @functools.wraps(kernel)
    def broadcasting(*arrays: Array) -> T:
        arrays = tuple(jnp.broadcast_arrays(*jax.lax.stop_gradient(arrays)))
        *batch, size = arrays[0].shape
        rows = [x.reshape(math.prod(batch), size) for x in arrays]
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), flat(*rows))

    @flat.def_vmap
    def _(axis_size: int, batched: list[bool], *arrays: Array) -> tuple[T, Any]:
        result = broadcasting(*arrays)
        return result, jax.tree.map(lambda _: True, result)

    return broadcasting


@custom_vmap
def anywhere(flags: Array) -> Array:
    """`any`, over vmapped axes too, so that a `cond` on it stays a real branch."""
    return jnp.any(flags)


@anywhere.def_vmap
def _(axis_size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False


def over_leading(function: Callable[..., T], num_axes: int) -> Callable[..., T]:
    """`vmap` over the first `num_axes` axes of every argument."""
    for _ in range(num_axes):
        function = jax.vmap(function)
    return function
