"""Slow, plain implementations that share no code with the library."""

import bisect
import functools
import itertools

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats


def all_rankings(size):
    return np.array(list(itertools.permutations(range(size))))


def random_rankings(rng, num_rows, size):
    return rng.permuted(np.tile(np.arange(size, dtype=np.int32), (num_rows, 1)), axis=1)


def completes(full, ranks, where=True):
    """Which rows of `full` agree with every comparison that an incomplete ranking makes."""
    ranks, seen = np.asarray(ranks), np.broadcast_to(where, len(ranks))
    before = (ranks[:, None] < ranks) & seen[:, None] & seen
    return np.all((full[:, :, None] < full[:, None, :]) | ~before, axis=(1, 2))


def discordant_pairs(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return np.sum((a[..., :, None] < a[..., None, :]) & (b[..., :, None] > b[..., None, :]), axis=(-2, -1))


def distance(metric, a, b, p=None):
    moves, relative = np.abs(np.asarray(a, float) - b), np.asarray(b)[np.argsort(a)].tolist()
    if metric == "kendall":
        size = len(relative)
        return round((1 - stats.kendalltau(a, b).statistic) * size * (size - 1) / 4) if size > 1 else 0
    if metric == "cayley":
        swaps = 0
        for i in range(len(relative)):
            while (j := relative[i]) != i:
                relative[i], relative[j], swaps = relative[j], j, swaps + 1
        return swaps
    if metric == "ulam":
        tops = []
        for value in relative:
            pile = bisect.bisect(tops, value)
            tops[pile : pile + 1] = [value]
        return len(relative) - len(tops)
    if metric == "spearman":
        return np.sum(moves**2)
    return np.linalg.norm(moves, {"footrule": 1, "euclidean": 2, "chebyshev": np.inf, "hamming": 0}.get(metric, p))


def plackett_luce(full, scores):
    """The probability of each full ranking."""
    worths = np.exp(np.asarray(scores, float))[np.argsort(full, axis=-1)]
    return np.prod(worths / np.cumsum(worths[..., ::-1], axis=-1)[..., ::-1], axis=-1)


def mallows(full, center, concentration):
    weights = np.exp(-concentration * discordant_pairs(full, center))
    return weights / weights.sum()


def chi_square_pvalue(draws, probabilities):
    """Of draws against the probabilities of `all_rankings`."""
    size = draws.shape[-1]
    digits = size ** np.arange(size)[::-1]
    counts = np.bincount(np.asarray(draws) @ digits, minlength=size**size)[all_rankings(size) @ digits]
    assert counts.sum() == len(draws), "some draws are not permutations"
    return stats.chisquare(counts, probabilities * len(draws)).pvalue


def incomplete_rankings(rng, num_rows, size):
    """Ranks with ties of every size, and masks."""
    ranks = rng.integers(0, rng.integers(1, 2 * size, (num_rows, 1)), (num_rows, size))
    return ranks, rng.random((num_rows, size)) < rng.choice([0.4, 0.8, 1.0], (num_rows, 1))


def check_derivatives(function, x):
    """A scalar function's gradient and curvature along a direction, against differences. Needs x64."""
    direction, step = np.random.default_rng(0).normal(size=np.shape(x)), 1e-6
    along = jax.jit(lambda x: jax.jvp(jax.value_and_grad(function), (x,), (direction,)))
    ((_, gradient), exact), (above, _), (below, _) = (along(x + h * direction) for h in (0, step, -step))
    assert_allclose(np.sum(gradient * direction), exact[0], rtol=1e-9)
    for change, high, low in zip(exact, above, below, strict=True):
        assert_allclose(change, (high - low) / (2 * step), rtol=1e-5, atol=1e-6)


@functools.cache
def _distances_from_identity(metric, size):
    full = all_rankings(size)
    if metric == "kendall":
        return full, discordant_pairs(full, full[0])
    return full, np.array([distance(metric, full[0], ranks) for ranks in full], float)


def distances_from(metric, center):
    """To each of `all_rankings`. Relabeling the items changes no distance, so one list serves every center."""
    full, values = _distances_from_identity(metric, len(center))
    digits = len(center) ** np.arange(len(center))[::-1]
    return values[np.searchsorted(full @ digits, full[:, np.argsort(center)] @ digits)]
