import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import jaxrank as jrk
from jaxrank import permutations
from tests import oracles


@pytest.mark.parametrize("size", [1, 2, 5, 7])
def test_all_rankings_are_lexicographic(size):
    assert_array_equal(permutations.all_rankings(size), oracles.all_rankings(size))


def test_all_rankings_refuses_at_once():
    with pytest.raises(ValueError, match="limited to 10"):
        permutations.all_rankings(11)


@pytest.mark.parametrize("size", [1, 6, 300])
def test_group_operations(rng, size):
    a, b = oracles.random_rankings(rng, 2, size)
    assert_array_equal(permutations.compose(a, b), a[b])
    assert_array_equal(permutations.compose(a, permutations.inverse(a)), permutations.identity(size))
    assert_array_equal(jrk.order_from_ranks(a), np.argsort(a))
    assert_array_equal(jrk.ranks_from_order(np.argsort(a)), a)
    assert_array_equal(jrk.order_from_ranks(permutations.reverse(a)), np.argsort(a)[::-1])


@pytest.mark.parametrize("size", [1, 7, 13, 116, 117, 513, 2100])
def test_lehmer_codes_count_smaller_later_entries(rng, size):
    rows = np.vstack([oracles.random_rankings(rng, 3, size), np.arange(size), np.arange(size)[::-1]])
    code = np.triu(rows[:, :, None] > rows[:, None, :]).sum(-1)
    assert_array_equal(permutations.lehmer_code(rows), code)
    assert_array_equal(permutations.from_lehmer_code(code), rows)


@pytest.mark.parametrize("size", [1, 5, 33, 100, 5000])
def test_ranks_from_scores_equal_scipy(rng, size):
    scores = rng.integers(-size, size, (4, size)).astype(np.float32)
    scores[0, :3] = [np.inf, -np.inf, -0.0][:size]
    where = rng.random(scores.shape) < 0.8
    assert_array_equal(jrk.ranks_from_scores(scores), stats.rankdata(-scores, "min", axis=1) - 1)
    hidden = np.where(where, scores, np.nan)
    expected = stats.rankdata(-hidden, "min", axis=1, nan_policy="omit") - 1
    assert_array_equal(jrk.ranks_from_scores(hidden, where=where), np.where(where, expected, where.sum(1)[:, None]))


@pytest.mark.parametrize(
    "scores",
    [
        np.array([1_700_000_001, 1_700_000_003, 1_700_000_002]) * 1000,
        1e6 + np.array([0.001, 0.003, 0.002]),
        np.array([1e-60, 1e300, 1e-50]),
        np.array([1, 2**32 - 1, 2**31], np.uint32),
        np.array([-128, 127, 0], np.int8),
    ],
)
def test_wide_and_narrow_numbers_keep_their_order(scores):
    assert_array_equal(jrk.ranks_from_scores(scores), [2, 0, 1])


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ([1, 2, 3], "looks 1-based"),
        ([0, 0, 1], "ties or repeats"),
        ([0, 1, -1], "holds -1"),
        ([0, 1, 2.5], "holds 2.5"),
        ([0, 1, np.nan], "holds nan"),
        ([0, 1, 2 + 2**32], "holds 4294967298"),
    ],
)
def test_bad_orders_are_reported(order, cause):
    with pytest.raises(ValueError, match=f"row 1 of order.*{cause}"):
        jrk.ranks_from_order([[2, 0, 1], order])
    assert not permutations.is_permutation(order)


@pytest.mark.parametrize("size", [4, 32, 33, 1000])
def test_mistakes_that_keep_the_sums_are_caught(size):
    rows = np.tile(np.arange(size), (4, 1))
    rows[1, :4], rows[2, :4], rows[3, 0] = [1, 1, 2, 2], [0, 0, 3, 3], 32 * size
    assert_array_equal(permutations.is_permutation(rows), [True, False, False, False])
    inverses = jax.jit(permutations.inverse)(jnp.asarray(rows))
    assert_array_equal(inverses, np.vstack([rows[0], np.full((3, size), -1)]))
