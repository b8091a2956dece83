"""Normalizers and samplers under every metric, at sizes where the rankings cannot be listed."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxrank import distances
from jaxrank.models import mallows
from tests import oracles

KEY = jax.random.key(0)
CONCENTRATIONS = np.array([0, 1e-8, 1e-3, 0.07, 0.6, 3, 15])
LARGE = {"footrule": 100, "spearman": 20, "euclidean": 20, "chebyshev": 20, "hamming": 200, "cayley": 200, "ulam": 60}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@functools.partial(jax.jit, static_argnums=(0, 1))
def moments(metric, size, concentrations):
    """log Z, and from its derivatives the mean and variance of the distance."""
    first = jax.value_and_grad(lambda c: mallows.log_normalizer(c, size, metric=metric))
    (value, slope), (_, curvature) = jax.vmap(lambda c: jax.jvp(first, (c,), (jnp.ones_like(c),)))(concentrations)
    return jnp.stack([value, -slope, curvature])


def check_moments(metric, size, values, counts, x64):
    """Against exact counts of the rankings at each distance, from 0 up."""
    expected, logs = [], np.array([math.log(count) for count in counts])
    for concentration in CONCENTRATIONS:
        terms = logs - concentration * values
        chances = special.softmax(terms)
        mean = chances @ values
        expected.append([np.logaddexp(0, special.logsumexp(terms[1:])), mean, chances @ (values - mean) ** 2])
    found = moments(metric, size, CONCENTRATIONS)
    for order, rtol in enumerate([1e-11, 1e-10, 1e-9] if x64 else [5e-6, 2e-5, 2e-4]):
        assert_allclose(found[order], np.array(expected)[:, order], rtol=rtol)
    assert_array_equal(moments(metric, size, np.resize([1e4, 1e30, np.inf], len(CONCENTRATIONS))), 0)


def permanents(factors):
    """Of a stack of matrices `[item, place, k]`: each place in turn takes an item that is still free."""
    size = len(factors)
    counts, index = np.bitwise_count(np.arange(2**size)), np.zeros(2**size, int)
    sums = np.ones((1, factors.shape[2]))
    for place in range(size):
        sets = np.flatnonzero(counts == place + 1)
        earlier, sums = sums, np.zeros((len(sets), factors.shape[2]))
        for item in range(size):
            has = np.flatnonzero(sets >> item & 1)
            sums[has] += factors[item, place] * earlier[index[sets[has] ^ 1 << item]]
        index[sets] = np.arange(len(sets))
    return sums[0]


def moves(size):
    return np.abs(np.subtract.outer(np.arange(size), np.arange(size)))[..., None]


def partitions(total, largest):
    if total == 0:
        yield ()
    for first in range(1, min(total, largest) + 1):
        yield from ((first, *rest) for rest in partitions(total - first, first))


@functools.cache
def exact_counts(metric, size):
    """In Python's integers, indexed by the distance."""
    counts = np.zeros(size + 1, object)
    if metric == "hamming":
        deranged = 1
        for moved in range(size + 1):
            counts[moved], deranged = math.comb(size, moved) * deranged, (moved + 1) * deranged - (-1) ** moved
    elif metric == "cayley":  # Stirling's numbers of the first kind.
        counts[0] = 1
        for earlier in range(size):
            counts[1:] = counts[1:] + earlier * counts[:-1]
    elif metric == "ulam":  # Frobenius's formula for the number of tableaux.
        for shape in partitions(size, size):
            hooks = [part + len(shape) - 1 - row for row, part in enumerate(shape)]
            gaps = math.prod(a - b for a in hooks for b in hooks if a > b)
            counts[size - shape[0]] += (math.factorial(size) * gaps // math.prod(map(math.factorial, hooks))) ** 2
    elif metric == "chebyshev":
        counts[:size] = np.diff(permanents(moves(size) <= np.arange(size)), prepend=0)
    return counts


@pytest.mark.parametrize("metric", LARGE)
def test_normalizer_and_its_derivatives_equal_enumeration(metric):
    check_moments(metric, 7, *np.unique(oracles.distances_from(metric, np.arange(7)), return_counts=True), x64=False)


@pytest.mark.parametrize("size", [1, 2])
def test_the_smallest_models(size):
    full = oracles.all_rankings(size)
    for metric in LARGE:
        expected = special.log_softmax(-0.7 * oracles.distances_from(metric, full[-1]))
        assert_allclose(mallows.log_prob(full, full[-1], 0.7, metric=metric), expected, atol=1e-6)


@pytest.mark.parametrize(("metric", "size"), [("hamming", 200), ("cayley", 200), ("ulam", 30), slow("chebyshev", 20)])
def test_large_normalizers_equal_exact_counts(metric, size, x64):
    counts = exact_counts(metric, size)
    check_moments(metric, size, np.flatnonzero(counts), counts[counts > 0], x64)


@pytest.mark.parametrize(("metric", "power"), [("footrule", 1), ("spearman", 2)])
def test_normalizers_of_twenty_items_equal_permanents(metric, power):
    expected = np.log(permanents(np.exp(-CONCENTRATIONS[1:-1] * moves(20) ** power)))
    assert_allclose(mallows.log_normalizer(CONCENTRATIONS[1:-1], 20, metric=metric), expected, rtol=2e-6)
    with jax.enable_x64():
        assert_allclose(mallows.log_normalizer(CONCENTRATIONS[1:-1], 20, metric=metric), expected, rtol=1e-12)


def test_the_euclidean_normalizer_is_a_mixture_of_spearmans():
    """`exp(-c √s)` is the Laplace transform of Lévy's distribution."""
    with jax.enable_x64():
        for concentration in CONCENTRATIONS[1:]:
            logs = np.arange(-6, 80, 0.1) + np.log(concentration**2 / 2)
            density = stats.levy.logpdf(np.exp(logs), scale=concentration**2 / 2) + logs
            expected = special.logsumexp(density + mallows.log_normalizer(np.exp(logs), 20, metric="spearman"), b=0.1)
            assert_allclose(mallows.log_normalizer(concentration, 20, metric="euclidean"), expected, atol=1e-11)


@pytest.mark.slow
def test_the_long_footrule_has_its_known_moments_and_keeps_its_digits():
    size = 300
    with jax.enable_x64():
        exact = np.asarray(moments("footrule", size, CONCENTRATIONS))
    uniform = math.lgamma(size + 1), (size**2 - 1) / 3, (size + 1) * (2 * size**2 + 7) / 45
    assert_allclose(exact[:, 0], uniform, rtol=1e-10)
    assert_allclose(exact[0, -1], (size - 1) * np.exp(-2 * CONCENTRATIONS[-1]), rtol=1e-10)
    for found, expected, rtol in zip(moments("footrule", size, CONCENTRATIONS), exact, [5e-6, 2e-5, 2e-4], strict=True):
        assert_allclose(found, expected, rtol=rtol)


def test_ulams_normalizer_at_its_limit():
    """All rankings count at concentration 0. At 40 only those one move away do, and there are (m - 1)² of them."""
    with jax.enable_x64():
        found = mallows.log_normalizer([0, 40.0], 60, metric="ulam")
    assert_allclose(found, [math.lgamma(61), 59**2 * math.exp(-40)], rtol=1e-12)


def check_draws(metric, draws, center, concentration):
    """The distance has the model's mean and variance, and a ranking is as likely as its mirror image."""
    size, draws = len(center), np.asarray(draws)
    _, mean, variance = np.asarray(moments(metric, size, np.full(len(CONCENTRATIONS), float(concentration))))[:, 0]
    found = np.asarray(getattr(distances, metric)(draws, center), float)
    assert abs(found.mean() - mean) < 4 * np.sqrt(variance / len(found))
    assert stats.ttest_1samp((found - mean) ** 2, float(variance)).pvalue > 1e-4
    first, last = draws[:, center.argmin()], size - 1 - draws[:, center.argmax()]
    assert stats.ks_2samp(first, last, method="asymp").pvalue > 1e-4


MODERATE = {"footrule": 0.1, "spearman": 0.02, "euclidean": 0.9, "chebyshev": 2, "hamming": 4.5, "cayley": 3, "ulam": 3}


@pytest.mark.parametrize(
    "metric", [slow(m) if m in ("euclidean", "chebyshev", "ulam", "footrule") else m for m in LARGE]
)
def test_long_draws_have_the_models_moments(rng, metric):
    center = rng.permutation(LARGE[metric])
    for concentration in (0.0, float(MODERATE[metric])):
        check_draws(
            metric, mallows.sample(KEY, center, concentration, shape=(4000,), metric=metric), center, concentration
        )
    assert np.all(mallows.sample(KEY, center, np.inf, shape=(4000,), metric=metric) == center)


@pytest.mark.parametrize("metric", [slow("euclidean"), slow("hamming")])
def test_each_concentration_of_a_batch_gets_its_own_draws(metric):
    center, concentrations = np.array([3, 0, 4, 1, 2]), [0, 1e-7, 0.3]
    draws = mallows.sample(KEY, center, concentrations, shape=(40_000,), metric=metric)
    for i, concentration in enumerate(concentrations):
        chances = special.softmax(-concentration * oracles.distances_from(metric, center))
        assert oracles.chi_square_pvalue(draws[:, i], chances) > 1e-4


@pytest.mark.parametrize("metric", ["footrule", slow("chebyshev"), slow("spearman"), slow("euclidean"), slow("ulam")])
def test_chains_reach_the_exact_distribution(rng, metric):
    center = rng.permutation(LARGE[metric])
    for concentration in (0.0, float(MODERATE[metric]), 1.5 * MODERATE[metric]):
        draws = mallows.sample_mcmc(KEY, center, concentration, shape=(1000,), metric=metric)
        check_draws(metric, draws, center, concentration)


@pytest.mark.parametrize("metric", ["spearman", slow("ulam"), slow("euclidean"), slow("chebyshev")])
def test_estimated_normalizers_state_their_error_honestly(metric):
    size, keys = min(LARGE[metric], 30), jax.random.split(KEY, 60)
    for factor in (0, 0.3, 1, 3):
        concentration = float(factor * MODERATE[metric])
        options = {"metric": metric, "num_samples": 512}
        estimates, errors = np.array(
            [mallows.estimate_log_normalizer(k, concentration, size, **options) for k in keys]
        ).T
        with jax.enable_x64():
            misses = (estimates - np.asarray(mallows.log_normalizer(concentration, size, metric=metric))) / errors
        assert np.mean(np.abs(misses) < 2) > 0.85 and errors.max() < 0.1
        if errors.min() > 1e-3:  # Otherwise the error is a bound on rounding.
            assert 0.7 < misses.std() < 1.3


@pytest.mark.slow
def test_past_the_limit_chains_agree_with_the_estimated_normalizer():
    center = np.arange(40)
    slope = jax.grad(lambda c: mallows.estimate_log_normalizer(KEY, c, 40, metric="spearman").estimate)(0.01)
    found = distances.spearman(mallows.sample_mcmc(KEY, center, 0.01, shape=(2000,), metric="spearman"), center)
    assert abs(found.mean() + slope) < 4 * found.std() * np.sqrt(1 / 2000 + 1 / 4000)


def test_closed_forms_need_no_approximation():
    assert mallows.estimate_log_normalizer(KEY, 0.4, 7) == (mallows.log_normalizer(0.4, 7), 0)
    assert_array_equal(mallows.sample_mcmc(KEY, [1, 2, 0], 0.4), mallows.sample(KEY, [1, 2, 0], 0.4))


@pytest.mark.parametrize(("metric", "limit"), [("spearman", 20), ("euclidean", 20), ("chebyshev", 20), ("ulam", 60)])
def test_past_a_limit_every_verb_refuses_and_names_the_alternatives(metric, limit):
    ranks = np.arange(limit + 1)
    for verb, arguments in [
        (mallows.log_normalizer, (1.0, limit + 1)),
        (mallows.log_prob, (ranks, ranks, 1.0)),
        (mallows.sample, (KEY, ranks, 1.0)),
        (mallows.fit, ([ranks, ranks[::-1]],)),
    ]:
        with pytest.raises(ValueError, match=f"limited to {limit} items.*sample_mcmc.*estimate_log_normalizer"):
            verb(*arguments, metric=metric)
