import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrank import distances
from tests import oracles

METRICS = ["kendall", "footrule", "spearman", "euclidean", "chebyshev", "hamming", "cayley", "ulam", "minkowski"]
each_metric = pytest.mark.parametrize("metric", METRICS)


def options(metric):
    return {"p": 2.5} if metric == "minkowski" else {}


def ours(metric):
    return functools.partial(getattr(distances, metric), **options(metric))


def expected(metric, a, b):
    return np.array(
        [oracles.distance(metric, *pair, **options(metric)) for pair in zip(*np.broadcast_arrays(a, b), strict=True)]
    )


@each_metric
@pytest.mark.parametrize("size", [1, 2, 7])
def test_equals_enumeration(rng, metric, size):
    full, other = oracles.all_rankings(size), rng.permutation(size)
    truth = oracles.discordant_pairs(full, other) if metric == "kendall" else expected(metric, full, other)
    assert_allclose(ours(metric)(full, other), truth, rtol=1e-6)
    normalized = ours(metric)(full, other, normalize=True)
    assert_allclose(normalized, truth / max(truth.max(), 1), rtol=1e-6)


# Each size lies just at or past a change of algorithm or of integer width.
@pytest.mark.parametrize(
    ("metric", "size"),
    [(metric, size) for metric in ("kendall", "cayley", "ulam") for size in (32, 33, 128, 129, 256, 901, 8193, 70_000)]
    + [
        (metric, size)
        for metric in ("footrule", "spearman", "chebyshev", "hamming", "minkowski")
        for size in (33, 2000, 70_000)
    ],
)
def test_long_rankings(rng, metric, size):
    a, b = oracles.random_rankings(rng, 4, size), oracles.random_rankings(rng, 4, size)
    b[1], b[2], b[3] = a[1], size - 1 - a[2], (a[3] + 1) % size
    assert_allclose(ours(metric)(a, b), expected(metric, a, b), rtol=2e-6)


def test_a_million_items_are_exact_with_x64(rng):
    a, b = oracles.random_rankings(rng, 2, 10**6)
    with jax.enable_x64():
        for metric in ("kendall", "footrule", "cayley", "ulam"):
            assert ours(metric)(a, b) == oracles.distance(metric, a, b)


def test_ranks_are_not_read_as_orders():
    assert distances.kendall([0, 2, 1], [2, 0, 1]) == 3
    assert distances.ulam([0, 2, 3, 1], [0, 2, 1, 3]) == 2


@pytest.mark.parametrize("p", [1, 2, 300.0, np.inf])
def test_minkowski_takes_any_power(rng, p):
    a, b = oracles.random_rankings(rng, 2, 9)
    truth = oracles.distance("minkowski", a, b, p)
    assert_allclose([distances.minkowski(a, b, p), jax.jit(distances.minkowski)(a, b, p)], truth, rtol=1e-6)


@each_metric
@pytest.mark.parametrize("size", [1, 70, 257])
def test_pairwise(rng, metric, size):
    a, b = oracles.random_rankings(rng, 3, size), oracles.random_rankings(rng, 5, size)
    truth = [expected(metric, row, b) for row in a]
    assert_allclose(distances.pairwise(a, b, metric=metric, **options(metric)), truth, rtol=1e-6)


@pytest.mark.parametrize(("metric", "k"), [("kendall", 1), ("footrule", 7), ("ulam", 300)])
def test_nearest_is_a_stable_sort_of_the_matrix(rng, metric, k):
    queries, ranks = oracles.random_rankings(rng, 1500, 6), oracles.random_rankings(rng, 2001, 6)
    matrix = np.asarray(distances.pairwise(queries, ranks, metric=metric))
    found, indices = distances.nearest(queries, ranks, k, metric=metric)
    assert_array_equal(indices, np.argsort(matrix, kind="stable")[:, :k])
    assert_array_equal(found, np.sort(matrix)[:, :k])


def test_nearest_never_holds_the_matrix():
    rows = jax.ShapeDtypeStruct((50_000, 10), jnp.int32)
    compiled = jax.jit(lambda a, b: distances.nearest(a, b, 5)).lower(rows, rows).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 50_000**2 / 30


@each_metric
@pytest.mark.parametrize("size", [5, 128])
def test_a_bad_row_spoils_only_itself(rng, metric, size):
    good = oracles.random_rankings(rng, 6, size)
    bad = good.copy()
    bad[0] += 1
    bad[1, 0] = bad[1, 1]
    bad[2, np.argmax(bad[2])] = -1
    bad[3, 0] += 256
    for a, b in [(bad, good), (good, bad), (bad, bad)]:
        assert_array_equal(jax.jit(ours(metric))(a, b), [np.nan] * 4 + [0, 0])


def test_a_bad_row_spoils_its_line_of_the_matrix():
    rows = jnp.array([[0, 1, 2], [0, 0, 2], [2, 1, 0]])
    assert_array_equal(jax.jit(distances.pairwise)(rows), [[0, np.nan, 3], [np.nan] * 3, [3, np.nan, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distances.kendall([0, 1], [0, 1, 2]), "numbers of items"),
        (lambda: distances.kendall([0], [0, 1, 2]), "numbers of items"),
        (lambda: distances.kendall([[0, 1], [0]], [0, 1]), "differ in length"),
        (lambda: distances.minkowski([0, 1], [1, 0], 0.5), "at least 1"),
        (lambda: distances.pairwise([[0, 1]], metric="tau"), "must be one of"),
        (lambda: distances.nearest([0, 1], [[0, 1]], 2), "only 1 rows"),
    ],
)
def test_bad_calls_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
