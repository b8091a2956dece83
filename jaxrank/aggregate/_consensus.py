"""What every aggregation rule returns."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from jaxrank._core.checks import spoil
from jaxrank.data import Rankings


class Consensus(NamedTuple):
    """One full ranking that stands for a sample.

    Attributes:
        ranks: The position of each item, 0 best.
        cost: The weighted total of the distances from `ranks` to the rows, in the rule's own metric.
        optimal: Whether the method proves that no ranking costs less.
    """

    ranks: Int32[Array, "*batch m"]
    cost: Float[Array, "*batch"]
    optimal: Bool[Array, "*batch"]


def checked(
    data: Rankings, ranks: Array, cost: Array, *, optimal: Array | bool, covered: Array | bool = True
) -> tuple[Consensus, Array]:
    """The consensus, spoiled for each sample that is unusable or past a limit, and whether there was none."""
    ok = data.is_usable() & covered
    return Consensus(spoil(ranks, ok), spoil(cost, ok), ok & optimal), jnp.all(ok)
