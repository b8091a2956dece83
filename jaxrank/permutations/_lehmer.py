"""Lehmer codes, which write a permutation as independent digits."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from jaxrank._core import lehmer
from jaxrank._core.checks import mark, must, report
from jaxrank._core.inputs import ArrayLike, Data, as_indices, to_int32
from jaxrank.permutations._group import operate


def lehmer_code(permutation: ArrayLike) -> Int32[Array, "*batch m"]:
    """For each entry, how many later entries are smaller. The digits sum to the number of inversions.

    Example:
        >>> lehmer_code([2, 3, 0, 1]).tolist()
        [2, 2, 0, 0]
    """
    return operate(lehmer.encode, permutation=permutation)


def from_lehmer_code(code: ArrayLike) -> Int32[Array, "*batch m"]:
    """The permutation with this Lehmer code, whose digit `i` lies in `0..m-1-i`.

    Example:
        >>> from_lehmer_code([2, 2, 0, 0]).tolist()
        [2, 3, 0, 1]
    """

    def in_range(digits: np.ndarray) -> np.ndarray:
        return (digits >= 0) & (digits < np.arange(digits.shape[-1], 0, -1)) & (digits == np.floor(digits))

    cause = must(code, "code", in_range, "a whole number in 0..m-1-i at index i")
    return report(_from_lehmer_code(as_indices(code, "code")), cause)


@jax.jit
def _from_lehmer_code(code: Data) -> tuple[Array, Array]:
    digits = to_int32(code)
    ok = jnp.all((digits >= 0) & (digits < jnp.arange(digits.shape[-1], 0, -1)), axis=-1)
    return mark(lehmer.decode(digits), ok)
