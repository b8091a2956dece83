"""How many rankings lie at each distance from any one. These depend only on m, and NumPy finds them once."""

import functools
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
    """Split the items between the two halves of the places, and multiply the counts of each half's orders.

    Half the distance is what the split costs with both halves sorted, plus what the order within each adds.
    """
    half, place = size - size // 2, np.arange(size)
    masks = np.flatnonzero(np.bitwise_count(np.arange(2**size)) == half)
    others = 2**size - 1 - masks
    index, tables = _orders_within(size, half)
    first, second = _members(masks), _members(others)
    least = place @ place - np.hstack([first, second]) @ place
    # The counts are symmetric, so the splits that lie below the middle are enough. Many of those are alike.
    most = (size**3 - size) // 6
    side = np.sign(most - 2 * least - _spread(first) - _spread(second))
    pairs = np.stack([index[masks], index[others]])
    pairs = pairs if size % 2 else np.sort(pairs, axis=0)
    codes, group = np.unique((least << 40 | pairs[0] << 20 | pairs[1])[side >= 0], return_inverse=True)
    weights = np.bincount(group, (1 + side[side >= 0]) / 2)
    counts = np.zeros(most + 1)
    for start in np.unique(codes >> 40):
        rows = np.flatnonzero(codes >> 40 == start)
        left, right = tables[half][codes[rows] >> 20 & 2**20 - 1], tables[size // 2][codes[rows] & 2**20 - 1]
        left, right = (x[:, : np.flatnonzero(x.any(0))[-1] + 1].astype(float) for x in (left, right))
        joint = (left.T * weights[rows]) @ right
        added = np.add.outer(np.arange(left.shape[1]), np.arange(right.shape[1]))
        counts[start:] += np.bincount(added.ravel(), joint.ravel(), most + 1)[: most + 1 - start]
    return Counts.of(2 * np.arange(most + 1), counts + counts[::-1])


def _orders_within(size: int, most: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """`tables[k][index[set], t]` counts the orders of a set of k items that add t to half the distance.

    Shifting or mirroring a set changes no count, so all such sets share a row.
    """
    bits = np.arange(2**size)
    sizes, index = np.bitwise_count(bits), np.zeros_like(bits)
    shapes = np.minimum(*(x // np.maximum(x & -x, 1) for x in (bits, _mirrors(size))))
    tables = [np.ones((1, 1), np.uint16)]  # No count reaches 2^16 within ten places.
    for count in range(1, most + 1):
        masks, index[sizes == count] = np.unique(shapes[sizes == count], return_inverse=True)
        members = _members(masks)
        # What each member adds by coming last.
        added = members[:, ::-1].cumsum(1)[:, ::-1] - members * np.arange(count, 0, -1)
        width, margin = _spread(members).max() + 1, added.max()
        padded = np.pad(tables[-1], ((0, 0), (margin, width - tables[-1].shape[1])))
        windows = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)
        tables.append(np.zeros((len(masks), width), np.uint16))
        for member, amount in zip(members.T, added.T, strict=True):
            tables[-1] += windows[index[masks ^ 1 << member], margin - amount]
    return index, tables


def _spread(members: np.ndarray) -> np.ndarray:
    """What reversing each sorted row of items adds to half the distance."""
    return members @ np.arange(1 - members.shape[1], members.shape[1], 2)


@functools.cache
def chebyshev_counts(size: int) -> Counts:
    """The differences between the numbers of rankings in which no item moves further than each reach."""
    bits, reach = np.arange(2**size), np.arange(size)
    sizes, index, tables = np.bitwise_count(bits), np.zeros_like(bits), [np.ones((1, size), np.int32)]
    for place in range(size - size // 2):
        masks = bits[sizes == place + 1]
        index[masks], allowed = np.arange(len(masks)), np.abs(reach[:, None] - place) <= reach
        terms = (tables[-1][index[masks ^ 1 << item]] * allowed[item] for item in _members(masks).T)
        tables.append(functools.reduce(np.add, terms))
    # Reversing both items and places changes no move, so the second half is a first half in a mirror.
    second = tables[size // 2][index[_mirrors(size)[2**size - 1 - masks]]]
    return Counts.of(reach, np.diff(np.einsum("st,st->t", tables[-1], second, dtype=np.int64), prepend=0))


def _members(masks: np.ndarray) -> np.ndarray:
    """The items of sets of one size, in rising order."""
    columns = np.empty((np.bitwise_count(masks[0]), len(masks)), int)
    for column in columns:
        column[:], masks = np.bitwise_count((masks & -masks) - 1), masks & masks - 1
    return columns.T


def _mirrors(size: int) -> np.ndarray:
    """For each set, as bits, the set of the items that are as far from the other end."""
    return np.arange(2**size).reshape((2,) * size).T.ravel()
