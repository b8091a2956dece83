"""The test that a row is a permutation, in one pass that fuses with other work on the row."""

from typing import Any

import numpy as np
from jax import Array

from jaxrank._core.sums import integer_sum


def fingerprints(positions: Any) -> Any:
    """Terms whose wrapping sum over a row is `expected_fingerprint` when the row is a permutation.

    Up to 32 items each position sets one bit, and the test is exact. Beyond, the terms are an
    invertible hash: one wrong entry is always caught, and several slip by once in 2^32.
    """
    x = positions.astype(np.uint32)
    if positions.shape[-1] <= 32:
        return np.uint32(1) << x
    x = x * np.uint32(0x9E3779B1)
    x = (x ^ (x >> 15)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def expected_fingerprint(num_items: int) -> np.uint32:
    return fingerprints(np.arange(num_items)).sum(dtype=np.uint32)


def are_permutations(positions: Array) -> Array:
    return integer_sum(fingerprints(positions)) == expected_fingerprint(positions.shape[-1])
