"""Random Young tableaux, and the permutations that they encode. Arrays have the samples innermost.

A shape is held as its `depths`: going along the diagonals from lower left to upper right, the number of
rows down to the last cell of each. The second differences of the depths, `bends`, are 1 where a cell can
be added and -1 where one can be removed. At such a corner z, the product of `|z - w| ** -bends[w]` over
the other diagonals is the chance of adding there under the Plancherel measure, and its inverse is
proportional to the number of tableaux that end there (Kerov, 1993).
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.choice import choose
from jaxrank._core.indexing import take


def bends(depths: Array) -> Array:
    """For all diagonals but the first and last."""
    return depths[:-2] - 2 * depths[1:-1] + depths[2:]


def corner_factor(offset: Array) -> Array:
    """By how much adding a cell multiplies the product at a diagonal this far from it."""
    square = jnp.square(offset)
    return jnp.where(square > 1, square / jnp.maximum(square - 1, 1), 1 - square / 2)


def random_permutations(depths: Array, uniforms: Array) -> Array:
    """`[n, m]` uniform permutations of the shapes `[diagonals, n]`, from `[m, 2n]` uniform numbers."""
    return _unbump(*jnp.split(_random_tableaux(jnp.tile(depths, 2), uniforms), 2, axis=1))


def _random_tableaux(depths: Array, uniforms: Array) -> Array:
    """The row, counting from 1, of each entry of uniform standard tableaux."""
    diagonal, dtype, num_samples = jnp.arange(len(depths), dtype=jnp.int32)[:, None], uniforms.dtype, depths.shape[1]
    inner, sample = diagonal[1:-1], jnp.arange(num_samples, dtype=jnp.int32)
    log_gaps = jnp.log(jnp.maximum(jnp.abs(inner - inner.T), 1).astype(dtype))
    weights = jnp.exp(jnp.matmul(log_gaps, bends(depths).astype(dtype), precision="highest"))

    def remove(state: tuple[Array, Array, Array], uniform: Array) -> tuple[tuple[Array, Array, Array], Array]:
        # The last step's corner is removed here: within its own step, XLA would choose it again for every diagonal.
        depths, weights, corner = state
        depths, weights = depths - (diagonal == corner), weights * corner_factor((inner - corner).astype(dtype))
        corner = choose(jnp.where(bends(depths) < 0, weights, 0), uniform)[0] + 1
        return (depths, weights, corner), take(depths, corner * num_samples + sample)

    far_away = jnp.full_like(sample, -(2**30))
    return lax.scan(remove, (depths, weights, far_away), uniforms, reverse=True)[1]


def _unbump(first: Array, second: Array) -> Array:
    """The inverse Robinson-Schensted map, by the local rule of Fomin's growth diagrams.

    A row number passes along each line of an m × m grid. Where two equal ones meet, both fall by one,
    and they reach 0 at an entry of the permutation.
    """
    index = jnp.arange(len(first), dtype=first.dtype)

    def cross(state: tuple[Array, Array], line: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (row, entry), (other, value) = state, line
        meet = (row == other) & (row > 0)
        return (row - meet, jnp.where(meet, value, entry)), other - meet

    def pass_along(others: Array, row: Array) -> tuple[Array, Array]:
        (_, entry), others = lax.scan(cross, (row, row), (others, index), reverse=True)
        return others, entry

    return lax.scan(pass_along, first, second, reverse=True)[1].T.astype(jnp.int32)
