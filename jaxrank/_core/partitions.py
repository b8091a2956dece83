"""The partitions of m, with the number of permutations that the Robinson-Schensted map sends to each."""

import functools
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaln


class Partitions(NamedTuple):
    """Sorted by falling largest part, which is the length of the longest increasing subsequence."""

    beads: np.ndarray
    """As bits: the k-th smallest part, counting from 0, sets bit `part + k`."""

    counts: np.ndarray
    """The squared number of standard tableaux, by the hook-length formula (Frame, Robinson and Thrall, 1954)."""

    starts: np.ndarray
    """Where the partitions with largest part m, m - 1, ..., 0 begin."""


@functools.cache
def partitions(size: int) -> Partitions:
    """Stack rows from the shortest up. Each stack is completed by one top row, and grows by any that leaves room."""
    logs = np.log(np.maximum(np.arange(size + 1), 1))
    log_factorials = gammaln(np.arange(size + 1) + 1)

    def stack(beads: np.ndarray, log_hooks: np.ndarray, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bead = (part + len(beads)).astype(np.int8)
        return np.vstack([beads, bead]), log_hooks + log_factorials[bead] - sum(logs[bead - lower] for lower in beads)

    beads, log_hooks, left, last = np.zeros((0, 1), np.int8), np.zeros(1), np.array([size]), np.array([1])
    found = []
    while len(left):
        whole, whole_hooks = stack(beads, log_hooks, left)
        found.append((sum(1 << bead.astype(np.int64) for bead in whole), whole_hooks, size - left))
        choices = np.maximum(left // 2 - last + 1, 0)
        parent = np.repeat(np.arange(len(left)), choices)
        last = last[parent] + np.arange(len(parent)) - (choices.cumsum() - choices)[parent]
        (beads, log_hooks), left = stack(beads[:, parent], log_hooks[parent], last), left[parent] - last
    bits, log_hooks, rest = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.argsort(rest.astype(np.int8), kind="stable")
    counts = np.exp(2 * (log_factorials[size] - log_hooks[order]))
    counts[0] = 1  # Exactly, so that a normalizer tends to 1.
    return Partitions(bits[order], counts, np.searchsorted(rest[order], np.arange(size + 1)))
