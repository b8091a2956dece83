"""Incomplete rows and fits under every metric."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

from jaxrank import FitError, Rankings
from jaxrank.inference import Status, bootstrap
from jaxrank.models import mallows
from tests import oracles, preflib

KEY = jax.random.key(0)
RATES = {
    "kendall": 0.5,
    "footrule": 0.4,
    "chebyshev": 1.0,
    "hamming": 0.8,
    "ulam": 1.3,
}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def chances(metric, center, concentration):
    return special.softmax(-concentration * oracles.distances_from(metric, center))


def draw(rng, metric, center, num_rows):
    return rng.choice(oracles.all_rankings(len(center)), num_rows, p=chances(metric, center, RATES[metric]))


def check_fit(metric, ranks, where, weights):
    """Against the best of all centers, each with its own best concentration."""
    full = oracles.all_rankings(ranks.shape[1])
    completions = np.array([oracles.completes(full, *row) for row in zip(ranks, where, strict=True)], float)

    def loss(concentration, distances):
        return -weights @ np.log(completions @ special.softmax(-concentration * distances, axis=0))

    everything = np.array([oracles.distances_from(metric, center) for center in full]).T
    coarse = np.min([loss(c, everything) for c in RATES[metric] * np.geomspace(0.5, 2, 15)], axis=0)
    best = min(
        (optimize.minimize_scalar(loss, bounds=(0, 5), args=(d,)) for d in everything.T[np.argsort(coarse)[:5]]),
        key=lambda result: result.fun,
    )
    data = Rankings(ranks, where=where, weights=weights)
    fit = mallows.fit(data, metric=metric)
    assert_allclose(fit.log_likelihood, -best.fun, rtol=1e-5)
    assert_allclose(fit.params.concentration, best.x, atol=1e-4)
    own = oracles.distances_from(metric, np.asarray(fit.params.center))
    curvature = np.diff([loss(best.x + h, own) for h in (-1e-4, 0, 1e-4)], 2)[0] / 1e-8
    assert_allclose(fit.standard_errors.concentration, curvature**-0.5, rtol=1e-3)
    return fit


@pytest.mark.parametrize("metric", ["hamming", "cayley", *map(slow, ["footrule", "euclidean", "ulam"])])
def test_incomplete_rows_sum_over_their_completions(rng, metric):
    full, center = oracles.all_rankings(7), rng.permutation(7)
    ranks, where = oracles.incomplete_rankings(rng, 20, 7)
    tops, everything = np.minimum(oracles.random_rankings(rng, 20, 7), np.arange(20)[:, None] % 7), where | True
    for rows, mask in [(tops, everything), (ranks, everything), (ranks, where)]:
        completions = np.array([oracles.completes(full, *row) for row in zip(rows, mask, strict=True)])
        for concentration in (0.0, 0.6, 30.0):
            logs = special.log_softmax(-concentration * oracles.distances_from(metric, center))
            expected = special.logsumexp(np.where(completions, logs, -np.inf), axis=1)
            found = mallows.log_prob(rows, center, concentration, where=mask, metric=metric)
            assert_allclose(found, expected, rtol=2e-6, atol=1e-5)
        certain = np.where(completions[:, np.all(full == center, axis=1)][:, 0], 0, -np.inf)
        assert_allclose(mallows.log_prob(rows, center, np.inf, where=mask, metric=metric), certain, atol=1e-6)


@pytest.mark.parametrize(("metric", "size"), [("hamming", 100), ("cayley", 100), slow("footrule", 20)])
def test_long_top_lists_add_up_over_the_next_item(rng, metric, size):
    """The winner is someone, and so is the runner-up."""
    winners, center = 1 - np.eye(size, dtype=int), rng.permutation(size)
    pairs = np.where(np.arange(size) == 0, 0, 1 + winners)
    found = np.exp(np.asarray(mallows.log_prob(np.r_[winners, pairs[1:]], center, 0.7, metric=metric), float))
    assert_allclose([found[:size].sum(), found[size:].sum()], [1, found[0]], rtol=2e-5)


@pytest.mark.parametrize(
    ("metric", "size", "kind", "message"),
    [
        ("hamming", 17, "missing", "beyond 16 items"),
        ("spearman", 17, "tied", "beyond 16 items"),
        ("footrule", 21, "top", "top-k lists: beyond 20"),
        ("cayley", 9, "tied", "beyond 8 items"),
        ("ulam", 9, "top", "beyond 8 items"),
    ],
)
def test_incomplete_rows_past_a_limit_are_refused(rng, metric, size, kind, message):
    full = oracles.random_rankings(rng, 3, size)
    ranks, where = {"missing": (full, full > 0), "tied": (full // 2, None), "top": (np.minimum(full, 3), None)}[kind]
    with pytest.raises(ValueError, match=f"{message}.*Plackett-Luce"):
        mallows.log_prob(ranks, full[0], 1.0, where=where, metric=metric)
    with pytest.raises(ValueError, match=f"{message}.*Plackett-Luce"):
        mallows.fit(Rankings(ranks, where=where), metric=metric)


@pytest.mark.parametrize("metric", ["spearman", slow("kendall")])
def test_an_outlier_too_unlikely_for_float32_still_counts(metric):
    full, ranks = oracles.all_rankings(5), np.array([[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [0, 1, 2, 2, 2]])
    where, distances = np.arange(15).reshape(3, 5) < 14, oracles.distances_from(metric, ranks[0])
    completions = np.array([oracles.completes(full, *row) for row in zip(ranks, where, strict=True)])

    def loss(concentration, weights):
        return -weights @ special.logsumexp(special.log_softmax(-concentration * distances), b=completions, axis=1)

    for weights in np.array([[1e3, 1, 1e3], [1e6, 1, 1e6], [1e8, 1, 1e8]]):
        best = optimize.minimize_scalar(loss, bounds=(0, 30), args=(weights,))
        fit = mallows.fit(Rankings(ranks, where=where, weights=weights), metric=metric)
        assert_array_equal(fit.params.center, ranks[0])
        assert_allclose([fit.params.concentration, fit.log_likelihood], [best.x, -best.fun], rtol=1e-5)


@pytest.mark.parametrize("metric", ["chebyshev", slow("footrule")])
def test_fits_of_full_rows_are_the_best_of_all_centers(rng, metric):
    ranks, weights = draw(rng, metric, [2, 0, 4, 1, 3], 30), rng.integers(1, 4, 30)
    fit = check_fit(metric, ranks, ranks >= 0, weights)
    center, concentration = np.asarray(fit.params.center), float(fit.params.concentration)
    full, expected = oracles.all_rankings(5), chances(metric, center, concentration)
    assert_allclose(fit.log_prob(full), np.log(expected), atol=1e-5)
    assert_array_equal(fit.sample(KEY, (9,)), mallows.sample(KEY, *fit.params, shape=(9,), metric=metric))
    assert fit.optimal and f"metric={metric}" in fit.summary() and f"{concentration:.4g}" in fit.summary()


@pytest.mark.parametrize("metric", [slow("kendall"), slow("footrule"), slow("ulam")])
def test_the_search_on_incomplete_rows_finds_the_best_center(rng, metric):
    ranks = draw(rng, metric, [2, 0, 5, 4, 1, 3], 150)
    ranks[:50], ranks[50:100] = np.minimum(ranks[:50], 2), ranks[50:100] // 2
    where = (np.arange(150)[:, None] < 100) | (rng.random(ranks.shape) < 0.6)
    assert not check_fit(metric, ranks, where, rng.integers(1, 4, 150)).optimal


@pytest.mark.slow
def test_many_concentrations_do_not_each_hold_a_table():
    ranks, center = np.tile(np.arange(20), (1000, 1)), np.arange(20)
    slopes = jax.vmap(jax.grad(lambda c, ranks: mallows.log_prob(ranks, center, c, metric="footrule")))
    assert jax.jit(slopes).lower(np.ones(1000), ranks).compile().memory_analysis().temp_size_in_bytes < 2**27


@pytest.mark.slow
def test_incomplete_rows_broadcast_against_centers_and_concentrations(rng):
    metric = "ulam"
    full, centers, rates = oracles.all_rankings(4), oracles.random_rankings(rng, 2, 4), np.array([0.2, 0.9, 2])
    ranks = np.minimum(oracles.random_rankings(rng, 5, 4), 2)
    completions = np.array([oracles.completes(full, row) for row in ranks])
    expected = np.log([[completions @ chances(metric, center, c) for center in centers] for c in rates])
    log_prob = functools.partial(mallows.log_prob, metric=metric)
    assert_allclose(log_prob(ranks, centers[:, None], rates[:, None, None]), expected, atol=1e-5)
    mapped = jax.vmap(jax.vmap(jax.vmap(log_prob, (0, None, None)), (None, 0, None)), (None, None, 0))
    assert_allclose(mapped(ranks, centers, rates), expected, atol=1e-5)


def test_missing_items_are_not_dropped():
    """Two items that the center puts g apart keep their order with a chance that grows with g (Mallows, 1957)."""
    where, q = np.isin(np.arange(5), [0, 4]), np.exp(-0.5)
    chance = 5 / (1 - q**5) - 4 / (1 - q**4)
    assert_allclose(np.exp(mallows.log_prob(np.arange(5), np.arange(5), 0.5, where=where)), chance, rtol=1e-5)


@pytest.mark.parametrize("metric", ["kendall", "hamming", "cayley", "ulam"])
def test_reference(reference, metric, x64):
    case = reference("mallows.json", "dots")
    fit = mallows.fit(preflib.read(case["data"], "below"), metric=metric)
    assert fit.optimal
    for expected in case["mallows"][metric].values():
        assert_array_equal(fit.params.center + 1, expected["centre_ranks"])
        assert_allclose(fit.params.concentration, expected["theta"], atol=1e-9 if x64 else 1e-5)
        assert_allclose(fit.log_likelihood, expected["loglik"], rtol=1e-10 if x64 else 1e-6)


def test_unanimous_rows_have_no_estimate():
    data = Rankings(np.tile([2, 0, 4, 1, 3], (30, 1)), where=np.ones((30, 5), bool), weights=np.ones(30, int))
    with pytest.raises(FitError, match="nothing bounds the concentration"):
        mallows.fit(data, metric="chebyshev")


@pytest.mark.slow
@pytest.mark.parametrize("size", [5, 7])
def test_one_dissenter_among_many_top_lists(size):
    """Three swaps of neighbors change a top-3 list, and each has the weight `exp(-2 * concentration)`."""
    rows = np.minimum([np.arange(size), [1, 0, *range(2, size)]], 3)
    for count in (1e3, 1e6, 1e9):
        fit = mallows.fit(Rankings(rows, weights=[count, 1.0]), metric="spearman")
        assert_allclose(fit.params.concentration, np.log(3 * count) / 2, atol=1e-4 + 2 / count)


def test_a_weight_equals_repeated_rows():
    fit = mallows.fit(Rankings([[0, 1], [1, 0]], weights=[30.0, 10.0]))
    assert_allclose([fit.params.concentration, fit.standard_errors.concentration], [1.098612, 0.365148], rtol=1e-5)


@pytest.mark.slow
def test_the_bootstrap_agrees_with_the_standard_error_and_counts_its_failures(rng):
    ranks, fit = draw(rng, "hamming", [2, 0, 4, 1, 3], 200), functools.partial(mallows.fit, metric="hamming")
    draws = bootstrap(KEY, fit, ranks, 400)
    assert draws.num_failed == 0 and draws.log_prob(ranks[:3]).shape == (400, 3)
    assert_allclose(draws.params.concentration.std(), fit(ranks).standard_errors.concentration, rtol=0.15)
    with pytest.raises(ValueError, match="keep no rows"):
        _ = draws.standard_errors
    # A resample misses the one dissenting row with chance 1 / e.
    draws = bootstrap(KEY, fit, np.array([[0, 1, 2, 3, 4]] * 199 + [[1, 0, 2, 3, 4]]), 400)
    assert abs(draws.num_failed / 400 - np.exp(-1)) < 0.08
    assert_array_equal(np.isnan(draws.params.concentration), draws.status == Status.NO_ESTIMATE)
