"""The distributions of POM and NPOM, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxrank.ordinal import NPOM, POM

LAWS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l, "loglog": stats.gumbel_r}
X = np.random.default_rng(0).uniform(-1, 1, (6, 2))
Y = np.array([0, 1, 2, 3, 1, 2])
CUTS, SLOPES = np.array([-1, 0, 1.0]), np.array([[0.5, -0.25], [0.25, 0], [0.5, 0.25]])
KEY = jax.random.key(0)


@pytest.mark.parametrize(("link", "varies"), [*((link, False) for link in LAWS), ("logit", True)])
def test_the_methods_follow_the_law(link, varies):
    model = NPOM(CUTS, SLOPES, link) if varies else POM(CUTS, SLOPES[0], link)
    slopes = SLOPES if varies else SLOPES[[0, 0, 0]]
    cdf = np.c_[LAWS[link].cdf(CUTS - X @ slopes.T), np.ones(6)]
    shares = np.diff(cdf, prepend=0)
    assert_allclose(model.probabilities(X), shares, rtol=1e-5)
    draws = model.sample(KEY, X, shape=(20_000,))
    assert_allclose((np.asarray(draws)[..., None] == np.arange(4)).mean(0), shares, atol=0.012)
    if link == "logit":
        assert_allclose(model.log_prob(X, Y), np.log(shares[range(6), Y]), rtol=1e-5)
        assert_allclose(model.cdf(X, Y), cdf[range(6), Y], rtol=1e-5)
        assert_array_equal(model.quantile(X, model.cdf(X, Y)), Y)
        assert_array_equal(model.quantile(X, model.cdf(X, Y) - 1e-4), Y)
        assert_array_equal(model.effects([0, 1, 2]), slopes)


def test_the_tails_are_not_clipped():
    model = POM([0.0, 1.0], [1.0])
    assert_allclose(model.log_prob([[-40.0], [41.0]], 1), -40.458675, rtol=1e-6)
    assert model.quantile([-17.0], [0, 1 - 1e-6, 1 - 2e-8, 1 - 1e-9, 1]).tolist() == [0, 0, 1, 2, 2]


def test_levels_of_probability_zero():
    model = POM([-np.inf, 0, 0, 1, np.inf], [1.0])
    assert_allclose(model.probabilities([0.0]), [0, 0.5, 0, 0.2310586, 0.2689414, 0], rtol=1e-6)
    assert model.quantile([0.0], [0, 0.5, 0.6, 0.9, 1]).tolist() == [1, 1, 3, 4, 4]
    gradient = jax.grad(lambda model: model.log_prob([2.0], 1))(model)
    assert_allclose(gradient.thresholds, [0, stats.logistic.cdf(2), 0, 0, 0], rtol=1e-6)
    assert_allclose(gradient.coefficients, -2 * stats.logistic.cdf(2), rtol=1e-6)


def test_stacks_come_first_and_may_hold_a_failed_fit():
    stack = jax.jit(POM)(np.stack([CUTS, CUTS + 1, CUTS * np.nan]), SLOPES)
    assert_allclose(stack.log_prob(X, Y)[1], POM(CUTS + 1, SLOPES[1]).log_prob(X, Y), rtol=1e-6)
    assert np.isnan(stack.log_prob(X, Y)[2]).all() and (stack.sample(KEY, X)[2] == -1).all()
    assert stack.effects(Y).shape == (3, 6, 2)


def test_crossed_curves_are_reported():
    model, x = NPOM([-1.0, 1.0], [[-1.0], [1.0]]), np.array([[0.0], [2.0]])
    for method in (lambda x: model.probabilities(x), lambda x: model.log_prob(x, 0), lambda x: model.cdf(x, 2)):
        with pytest.raises(ValueError, match="cross at row 1 of x, where level 1"):
            method(x)
        found = jax.jit(method)(x)
        assert np.isfinite(found[0]).all() and np.isnan(found[1]).all()
    assert jax.jit(NPOM.quantile)(model, x, 0.5).tolist() == [1, -1]
    assert np.isnan(jax.jit(jax.grad(lambda model: model.log_prob(x[1], 1)))(model).coefficients).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: POM([1, 0], [1]), "increasing order"),
        (lambda model: jax.tree.map(jnp.negative, model).log_prob(X, Y), "chain mps"),
        (lambda model: POM([0], [np.nan]), "coefficients must be finite"),
        (lambda model: POM([0], [1], "cauchit"), "link must be"),
        (lambda model: NPOM([0, 1], [1]), r"\[J - 1, d\]"),
        (lambda model: model.log_prob(X, Y + 1), "looks 1-based"),
        (lambda model: model.log_prob(X, Y + 1e-9), "row 0 is not"),
        (lambda model: model.log_prob(X * [1, np.nan], Y), r"x\[0, 1\] = nan"),
        (lambda model: model.log_prob(X[:, :1], Y), "2 covariates"),
        (lambda model: model.quantile(X, 1 + 1e-9), r"in \[0, 1\]"),
        (lambda model: NPOM(CUTS, SLOPES).effects([1, 2, 3]), "below the top"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(POM(CUTS, SLOPES[0]))
