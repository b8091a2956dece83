"""Reductions that are fast on CPU and stay accurate in float32."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank._core.indexing import add_at, take

Combine = Callable[[Array, Array], Array]
_BLOCK = 1024


def reduce_together(terms: Sequence[Array], combines: Sequence[Combine]) -> tuple[Array, ...]:
    """Reduce the last axis of several arrays in one pass, each from 0 by its own function.

    XLA's CPU back end writes out the operand of a lone reduction longer than 32, but fuses a
    reduction of several operands with whatever computes them.
    """
    terms = tuple(jnp.broadcast_arrays(*terms))
    *batch, size = terms[0].shape
    if size > _BLOCK and any(jnp.issubdtype(x.dtype, jnp.floating) for x in terms):
        # Two levels keep the rounding error of a long float sum small.
        cut = size - size % _BLOCK
        blocks = reduce_together([x[..., :cut].reshape(*batch, cut // _BLOCK, _BLOCK) for x in terms], combines)
        head, tail = (reduce_together(blocks, combines), reduce_together([x[..., cut:] for x in terms], combines))
        return tuple(combine(x, y) for combine, x, y in zip(combines, head, tail, strict=True))
    return lax.reduce(
        terms,
        tuple(np.zeros((), x.dtype) for x in terms),
        lambda xs, ys: tuple(combine(x, y) for combine, x, y in zip(combines, xs, ys, strict=True)),
        (len(batch),),
    )


def sum_together(*terms: Array) -> tuple[Array, ...]:
    return reduce_together(terms, [lax.add] * len(terms))


def integer_sum(terms: Array) -> Array:
    """A lone sum over the last axis, posed as two so that XLA fuses it."""
    return terms.sum(-1, dtype=terms.dtype) if terms.shape[-1] <= 32 else lax.max(*sum_together(terms, terms))


def add_amounts_at(flat: Array, amounts: Array, size: int) -> Array:
    """`add_at` for a vector of amounts that are not negative, to rounding error however many meet in one cell.

    This suits tables too large to keep for each run of a `Tally`.
    """
    tally = Tally.of(flat, 1, size, row_axis=0)
    rough = tally.total(amounts)[0]
    if amounts.dtype == jnp.float64 or len(amounts) <= 2**12:
        return rough

    def correction(amounts: Array, rough: Array) -> Array:
        # Count in units of each cell's own total. Integers add exactly, and what they leave is too small to drift.
        unit = rough / 2**28
        counts = amounts / take(unit, flat)
        whole = counts.astype(jnp.int32)
        # Without a product in between, XLA would scatter the remainders onto the large totals.
        total = add_at(flat, whole, size) * unit + tally.total(counts - whole)[0] * unit
        return jnp.where(jnp.isfinite(total), total - rough, 0)

    fractions = integer_sum((amounts != jnp.floor(amounts)).astype(jnp.int32))
    inexact = anywhere((fractions > 0) | (rough >= 2**24).any())
    return rough + lax.cond(inexact, correction, lambda _, x: jnp.zeros_like(x), *lax.stop_gradient((amounts, rough)))


class Tally(NamedTuple):
    """Totals by id within each of several data sets, whose rows lie end to end.

    A scatter adds one value at a time, and a million additions to one float32 lose digits. So runs
    of rows get their own totals, which are then summed as a tree.
    """

    slots: Array
    shape: tuple[int, int, int]
    """The numbers of data sets, runs and ids."""

    @classmethod
    def of(cls, ids: Array, num_sets: int, num_ids: int, *, row_axis: int) -> Tally:
        num_rows = ids.shape[row_axis] // num_sets
        share = ids.size // (num_sets * num_ids)
        # One id may fill most of a run, so long runs are cut further while their totals stay few.
        num_runs = max(1, min(num_rows, share // 64), min(num_rows // 2**14, share // 8))
        if num_sets * num_runs == 1:
            return cls(ids, (1, 1, num_ids))
        row = lax.broadcasted_iota(jnp.int32, [n if i == row_axis else 1 for i, n in enumerate(ids.shape)], row_axis)
        run = row // num_rows * num_runs + row % num_rows // -(-num_rows // num_runs)
        return cls(ids + run * num_ids, (num_sets, num_runs, num_ids))

    def total(self, values: Array) -> Array:
        """From values shaped like the ids to `[sets, ids]`."""
        return add_at(self.slots, values, math.prod(self.shape)).reshape(self.shape).sum(1)

    def look_up(self, table: Array) -> Array:
        """The transpose of `total`."""
        return take(jnp.broadcast_to(table[:, None], self.shape), self.slots)
