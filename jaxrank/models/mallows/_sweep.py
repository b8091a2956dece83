"""Improve a center on the likelihood of incomplete rows, at one concentration."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank.models.mallows._incomplete import Method
from jaxrank.models.mallows._likelihood import relabeled

_MAX_CELLS = 2**32


def sweep(method: Method, keys: Array, weights: Array, center: Array, concentration: Array) -> Array:
    """Make each move in turn if it helps. Where the likelihood is costly the longer moves are left out."""
    of_rows, size = method.at(concentration), len(center)
    moves = _moves(size)[: max(size, _MAX_CELLS // (len(keys) * method.row_cells))]
    margin = 1 - 8 * jnp.finfo(weights.dtype).eps

    def attempt(best: tuple[Array, Array], move: Array) -> tuple[tuple[Array, Array], None]:
        option = move[best[0]]
        value = jnp.sum(weights * of_rows(relabeled(keys, option)))
        better = value > margin * best[1]
        return (jnp.where(better, option, best[0]), jnp.where(better, value, best[1])), None

    return lax.scan(attempt, (center, jnp.array(-jnp.inf, weights.dtype)), jnp.asarray(moves))[0][0]


@functools.cache
def _moves(size: int) -> np.ndarray:
    """Where each position goes: nowhere, and then by every swap and insertion, the shortest first."""
    moves = [identity := list(range(size))]
    for span in range(1, size):
        for low in range(size - span):
            first, *inner, last = identity[low : low + span + 1]
            for run in dict.fromkeys([(last, *inner, first), (*inner, last, first), (last, first, *inner)]):
                moves.append([*identity[:low], *run, *identity[low + span + 1 :]])
    return np.array(moves, np.int32)
