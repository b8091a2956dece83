"""How many rankings lie at each distance from any one. These depend only on m, and NumPy finds them once."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaln

from jaxrank._core.partitions import partitions


class Counts(NamedTuple):
    """The distances that occur, from 0 up, and the log of the number of rankings at each."""

    distances: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(cls, distances: np.ndarray, counts: np.ndarray) -> Counts:
        return cls(distances[counts > 0], np.log(counts[counts > 0]))


def hamming_counts(size: int) -> Counts:
    """Choose the items that move, and derange them."""
    moved = np.arange(size + 1)
    deranged = np.cumsum((-1.0) ** moved * np.exp(-gammaln(moved + 1)))
    moved = moved[moved != 1]
    return Counts(moved, gammaln(size + 1) - gammaln(size - moved + 1) + np.log(deranged[moved]))


@functools.cache
def ulam_counts(size: int) -> Counts:
    shapes = partitions(size)
    return Counts.of(np.arange(size), np.add.reduceat(shapes.counts, shapes.starts[:-1]))


@functools.cache
def spearman_counts(size: int) -> Counts:
    """Half the distance is the sum, over the cuts of a ranking, of the `excess` of the items before the cut."""

    def extend(table: np.ndarray, sets: _Sets) -> np.ndarray:
        # No count reaches 2^16 within ten places.
        wider = np.zeros((len(sets.excess), table.shape[1] + sets.excess.max()), np.uint16)
        for cut in np.unique(sets.excess):
            rows = np.flatnonzero(sets.excess == cut)
            for part in np.array_split(rows, -(-len(rows) // 128)):  # Small enough to stay in the cache.
                wider[part, cut : cut + table.shape[1]] = table[sets.without[part].T].sum(0, dtype=np.uint16)
        return wider

    first, second, partner, excess = _meet(size, np.ones((1, 1), np.uint16), extend)
    counts = np.zeros(first.shape[1] + second.shape[1])
    for cut in np.unique(excess):
        rows = np.flatnonzero(excess == cut)
        halves = first[rows], second[partner[rows]]
        left, right = (np.flatnonzero(half.any(0)) for half in halves)
        joint = halves[0][:, left].T.astype(float) @ halves[1][:, right].astype(float)
        # Both halves have counted the cut between them.
        counts += np.bincount((left[:, None] + right - cut).ravel(), joint.ravel(), len(counts))
    return Counts.of(2 * np.arange(len(counts)), counts)


@functools.cache
def chebyshev_counts(size: int) -> Counts:
    """The differences between the numbers of rankings in which no item moves further than each reach."""
    reach = np.arange(size, dtype=np.int8)

    def extend(table: np.ndarray, sets: _Sets) -> np.ndarray:
        moves = np.abs(sets.members - (sets.members.shape[1] - 1))
        terms = (table[rows] * (move[:, None] <= reach) for rows, move in zip(sets.without.T, moves.T, strict=True))
        return functools.reduce(np.add, terms)

    first, second, partner, _ = _meet(size, np.ones((1, size), np.int32), extend)
    within = np.einsum("st,st->t", first, second[partner], dtype=np.int64)
    return Counts.of(np.arange(size), np.diff(within, prepend=0))


class _Sets(NamedTuple):
    """All sets of k items."""

    members: np.ndarray

    without: np.ndarray
    """The index, among the sets of k - 1, of what is left without each member."""

    excess: np.ndarray
    """How far the sum of the members is above that of the first k places."""


def _meet(size: int, empty: np.ndarray, extend: Callable[[np.ndarray, _Sets], np.ndarray]) -> tuple[np.ndarray, ...]:
    """Tables over the sets of items that fill either half of the places, which set completes which, and their excess.

    Reversing both items and places changes no move, so the second half is a first half in a mirror.
    """
    bits = np.arange(2**size, dtype=np.int32)
    sizes, index = np.bitwise_count(bits), np.zeros_like(bits)
    previous = table = empty
    for count in range(1, size - size // 2 + 1):
        masks = bits[sizes == count]
        index[masks] = np.arange(len(masks))
        members = np.nonzero(masks[:, None] >> bits[:size] & 1)[1].astype(np.int32).reshape(-1, count)
        sets = _Sets(members, index[masks[:, None] ^ 1 << members], members.sum(1) - count * (count - 1) // 2)
        previous, table = table, extend(table, sets)
    partner = index[2**size - 1 - (1 << size - 1 - members).sum(1)]
    return table, previous if size % 2 else table, partner, sets.excess
