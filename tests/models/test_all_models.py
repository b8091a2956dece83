"""The laws that every model of rankings keeps, on four items."""

import dataclasses
from collections.abc import Callable
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

from jaxrank import Rankings, models
from jaxrank.inference import Status
from tests import oracles

FULL = oracles.all_rankings(4)
CENTER = np.array([2, 0, 3, 1])
SCORES = np.array([0.7, -0.4, 0.1, -0.4])
UPPER = np.triu(np.cos(np.arange(16).reshape(4, 4)), 1)
LOGITS = np.cos(np.arange(24)) / 3
SCALES = np.exp([0.3, -0.2, 0.1, -0.2])
COVARIANCE = np.array([[12, 3, -2, -3], [3, 8, 0, -1], [-2, 0, 9, 3], [-3, -1, 3, 11]]) / 10


@dataclasses.dataclass
class Case:
    model: ModuleType
    params: tuple
    options: dict = dataclasses.field(default_factory=dict)
    weights: Callable | None = None
    """The unnormalized probability of a full ranking, written from the definition."""

    num_sets: int = 1000
    num_rows: int = 400
    tolerance: float = 1e-5
    """Of a log-probability."""

    fit_options: dict = dataclasses.field(default_factory=dict)

    def __str__(self):
        return "-".join([self.model.__name__.rpartition(".")[2], *map(str, self.options.values())])

    def log_prob(self, ranks, params=None, where=None):
        return self.model.log_prob(ranks, *(params or self.params), where=where, **self.options)

    def sample(self, shape):
        options = {name: value for name, value in self.options.items() if name != "num_points"}
        return self.model.sample(jax.random.key(1), *self.params, shape=shape, **options)

    def fit(self, ranks, where, weights=None):
        return self.model.fit(Rankings(ranks, where=where, weights=weights), **self.options, **self.fit_options)


def contests(chance):
    """The product over all pairs of the chance that the one ahead wins."""
    return lambda r: np.prod([chance(i, j) for i in range(4) for j in range(4) if r[i] < r[j]])


def two_parameter(i, j):
    gap = int(CENTER[j] - CENTER[i])
    y = 1.15**gap * 1.3 ** np.sign(gap)
    return y / (y + 1 / y)


def overtaken(first, second):
    """For each of the first three items of one ranking, how many later ones the other ranking prefers."""
    return np.array([np.sum((first > first[i]) & (second < second[i])) for i in np.argsort(first)[:3]])


def mallows(metric, concentration):
    def weights(ranking):
        return np.exp(-concentration * oracles.distance(metric, ranking, CENTER))

    return Case(models.mallows, (CENTER, concentration), {"metric": metric}, weights)


RATES = np.array([1.1, 0.7, 0.9])
CASES = [
    Case(models.uniform, (4,), weights=lambda r: 1),
    mallows("kendall", 0.8),
    mallows("footrule", 0.5),
    mallows("spearman", 0.25),
    mallows("euclidean", 0.9),
    mallows("chebyshev", 1.2),
    mallows("hamming", 0.7),
    mallows("cayley", 1.0),
    mallows("ulam", 1.3),
    Case(
        models.saturated,
        (LOGITS - np.log(np.exp(LOGITS).sum()),),
        {},
        lambda r: np.exp(LOGITS[(r == FULL).all(1)][0]),
        200,
        2000,
    ),
    Case(models.plackett_luce, (SCORES,), weights=lambda r: oracles.plackett_luce(r, SCORES)),
    Case(
        models.babington_smith,
        (UPPER - UPPER.T,),
        weights=contests(lambda i, j: 1 / (1 + np.exp(UPPER[j, i] - UPPER[i, j]))),
    ),
    Case(
        models.mallows_bradley_terry, (SCORES,), weights=contests(lambda i, j: 1 / (1 + np.exp(SCORES[j] - SCORES[i])))
    ),
    Case(models.mallows_two_parameter, (CENTER, 1.15, 1.3), weights=contests(two_parameter)),
    Case(models.generalized_mallows, (CENTER, RATES), {"by": "stage"}, lambda r: np.exp(-RATES @ overtaken(r, CENTER))),
    Case(models.generalized_mallows, (CENTER, RATES), {"by": "item"}, lambda r: np.exp(-RATES @ overtaken(CENTER, r))),
    Case(models.thurstone, (SCORES, 1.0), {"noise": "normal"}, num_sets=300, tolerance=5e-5),
    Case(models.thurstone, (SCORES, 1.0), {"noise": "logistic"}, num_sets=150, tolerance=5e-5),
    Case(models.thurstone, (SCORES, SCALES), {"noise": "gumbel"}, None, 150, 400, 5e-5, {"scales": "unequal"}),
    Case(models.thurstone_correlated, (SCORES, COVARIANCE), {"num_points": 256}, num_sets=100, tolerance=1e-3),
]
every_model = pytest.mark.parametrize("case", CASES, ids=str)


def continuous(params):
    """The real parameters as one vector, and the way back."""
    real, others = eqx.partition(tuple(params), lambda x: np.issubdtype(jnp.result_type(x), np.floating))
    vector, restore = ravel_pytree(real)
    return vector, lambda vector: eqx.combine(restore(vector), others)


def test_every_model_of_rankings_has_a_case():
    assert {getattr(models, name) for name in models.__all__ if name != "bradley_terry"} == {c.model for c in CASES}


@every_model
def test_probabilities_completions_and_samples_agree(rng, case):
    ranks, where = oracles.incomplete_rankings(rng, 24, 4)
    everything = np.ones_like(where)
    probabilities = np.exp(np.asarray(case.log_prob(FULL, where=everything), float))
    assert_allclose(probabilities.sum(), 1, rtol=case.tolerance)
    if case.weights:
        weights = np.array([case.weights(ranking) for ranking in FULL])
        assert_allclose(probabilities, weights / weights.sum(), rtol=case.tolerance)
    for rows, mask in [
        (np.minimum(FULL, 2), everything),
        (ranks, everything),
        (ranks, where),
        (2 * FULL + 1, everything),
    ]:
        expected = [probabilities[oracles.completes(FULL, *row)].sum() for row in zip(rows, mask, strict=True)]
        assert_allclose(case.log_prob(rows, where=mask), np.log(expected), atol=2 * case.tolerance)
    assert oracles.chi_square_pvalue(case.sample((50_000,)), probabilities / probabilities.sum()) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES[1:], ids=str)
def test_derivatives_match_differences(rng, case):
    ranks, where = oracles.incomplete_rankings(rng, 8, 4)
    with jax.enable_x64():
        vector, restore = continuous(case.params)

        def total(vector):
            params = [valid(p, start) for p, start in zip(restore(vector), case.params, strict=True)]
            return case.log_prob(np.r_[ranks, FULL[:4]], params, np.r_[where, np.ones((4, 4), bool)]).sum()

        def valid(param, start):
            """A matrix keeps its symmetry."""
            return (param + np.sign(start[0, 1] * start[1, 0]) * param.T) / 2 if np.ndim(start) == 2 else param

        oracles.check_derivatives(total, vector)


@pytest.mark.slow
@every_model
def test_fits_recover_the_parameters_and_their_intervals_cover(rng, case):
    ranks = np.array(case.sample((case.num_sets, case.num_rows)))
    where, weights = np.ones(ranks.shape, bool), np.ones(ranks.shape[:2], np.float32)
    # A tenth of the rows each are top-2 lists, have a tie for first place, or lack an item.
    tenth = case.num_rows // 10
    ranks[:, :tenth] = np.minimum(ranks[:, :tenth], 2)
    ranks[:, tenth : 2 * tenth] = np.maximum(ranks[:, tenth : 2 * tenth], 1)
    where[:, -tenth:] = np.arange(4) != rng.integers(0, 4, (case.num_sets, tenth, 1))
    weights[-1, 0] = -1

    def study(*data):
        fit = case.fit(*data)
        return fit, continuous(fit.params)[0], jnp.sqrt(jnp.diag(fit.covariance))

    fits, estimates, errors = jax.tree.map(np.asarray, jax.jit(jax.vmap(study))(ranks, where, weights))
    assert_array_equal(fits.status, [Status.CONVERGED] * (case.num_sets - 1) + [Status.INVALID_INPUT])
    assert np.isnan(estimates[-1]).all() and np.isnan(fits.log_likelihood[-1])
    if hasattr(fits.params, "center"):
        assert np.mean(np.all(fits.params.center == CENTER, axis=1)) > 0.99

    free = errors[0] > 0
    if free.any():
        misses, errors = (estimates[:-1] - continuous(case.params)[0])[:, free], errors[:-1, free]
        assert np.all(np.abs(misses.mean(0)) < 0.3 * errors.mean(0))
        assert 0.93 < np.mean(np.abs(misses) < 1.96 * errors) < 0.97

    for i in range(3):
        fit = case.fit(ranks[i], where[i], weights[i])
        assert_allclose(continuous(fit.params)[0], estimates[i], atol=5e-4)
        total = np.sum(fit.log_prob(Rankings(ranks[i], where=where[i])))
        assert_allclose([fit.log_likelihood, total], fits.log_likelihood[i], rtol=case.tolerance)
        assert_allclose(fit.aic - fit.bic, fit.num_params * (2 - np.log(case.num_rows)), atol=2e-3)
        assert total >= np.sum(case.log_prob(ranks[i], where=where[i])) - 1e-3
