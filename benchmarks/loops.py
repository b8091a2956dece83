"""The textbook algorithms as compiled loops on one thread: the peers where no library has a batched one."""

import numba
import numpy as np


@numba.njit
def kendall(a, b):
    """With a Fenwick tree."""
    size = a.shape[1]
    result, listed, tree = np.zeros(len(a), np.int64), np.empty(size, np.int32), np.empty(size + 1, np.int32)
    for row in range(len(a)):
        for item in range(size):
            listed[a[row, item]] = b[row, item]
        tree[:] = 0
        count = 0
        for position in range(size - 1, -1, -1):
            node = listed[position]
            while node > 0:
                count += tree[node]
                node &= node - 1
            node = listed[position] + 1
            while node <= size:
                tree[node] += 1
                node += node & -node
        result[row] = count
    return result


@numba.njit
def ulam(a, b):
    """By patience sorting."""
    size = a.shape[1]
    result, listed, tops = np.zeros(len(a), np.int64), np.empty(size, np.int32), np.empty(size, np.int32)
    for row in range(len(a)):
        for item in range(size):
            listed[a[row, item]] = b[row, item]
        num_piles = 0
        for card in listed:
            low, high = 0, num_piles
            while low < high:
                middle = (low + high) // 2
                if tops[middle] < card:
                    low = middle + 1
                else:
                    high = middle
            tops[low] = card
            num_piles = max(num_piles, low + 1)
        result[row] = size - num_piles
    return result


@numba.njit
def cayley(a, b):
    """By walking each cycle once."""
    size = a.shape[1]
    result, listed = np.zeros(len(a), np.int64), np.empty(size, np.int32)
    for row in range(len(a)):
        for item in range(size):
            listed[a[row, item]] = b[row, item]
        num_cycles = 0
        for start in range(size):
            num_cycles += listed[start] >= 0
            here = start
            while listed[here] >= 0:
                there = listed[here]
                listed[here] = -1
                here = there
        result[row] = size - num_cycles
    return result


@numba.njit
def mallows(num_rows, size, concentration):
    """Order vectors around the identity, by repeated insertion."""
    orders, spans = np.empty((num_rows, size), np.int32), np.expm1(-concentration * np.arange(1, size + 1))
    for row in range(num_rows):
        for item in range(size):
            jumps = min(item, int(np.log1p(np.random.random() * spans[item]) / -concentration))
            for place in range(item, item - jumps, -1):
                orders[row, place] = orders[row, place - 1]
            orders[row, item - jumps] = item
    return orders
