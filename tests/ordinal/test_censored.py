import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from jaxrank import FitError
from jaxrank.inference import Status
from jaxrank.ordinal import N3POM, Censored, n3pom

KEY = jax.random.key(0)
POINTS = np.array([[0.0, 0.0], [0.45, -0.2], [6.0, -9.0], [-300.0, 500.0]])
LINKS = ["logit", "probit", "cloglog", "loglog"]


def untrained(fan, link="logit"):
    return N3POM.from_data(*fan, key=KEY, link=link)


def test_each_kind_of_row_has_the_probability_of_its_interval(fan):
    model, x = untrained(fan), POINTS[1]

    def between(lower, upper):
        return np.log(model.cdf(x, upper) - model.cdf(x, lower))

    y, inf = np.array([-1.0, 0.0, 1.0]), np.inf
    exact = np.asarray(model.log_prob(x, y))
    cases = [
        (Censored([-inf, -inf, 0], [inf, 0, 2]), between([-inf, -inf, 0], [inf, 0, 2])),
        (Censored.right(y, [1, 0, True]), np.where([1, 0, 1], exact, between(y, inf + y))),
        (Censored.rounded(y, 0.5), between(y - 0.25, y + 0.25)),
        (Censored.rounded(y, 1e-7), exact + np.log(1e-7)),
        (Censored.levels([-1, 0, 1], -1, 1), between([-inf, -0.5, 0.5], [-0.5, 0.5, inf])),
        (Censored.clipped(y, -0.5, 1), np.where(y == 0, exact, between([-inf, 0, 1], [-0.5, 1, inf]))),
    ]
    for response, expected in cases:
        assert_allclose(model.log_prob(x, response), expected, atol=2e-5)
    grads = jax.jit(jax.grad(lambda model: model.log_prob(x, cases[0][0]).sum()))(model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(grads))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_limit_is_reached_in_the_precision_of_the_values(dtype):
    y = np.array([0.1, 0.3, 0.7], dtype)
    assert_array_equal(Censored.clipped(y, 0.1, 0.7).width(), [np.inf, 0, np.inf])
    assert_array_equal(jax.jit(lambda y: Censored.clipped(y, 0.1, 0.7).width())(y), [np.inf, 0, np.inf])


def test_bad_intervals_are_reported(fan):
    model = untrained(fan)
    for make, message in [
        (lambda: Censored([0, 2, 0], 1), r"row 1 of y is \(2.0, 1.0\]"),
        (lambda: Censored([0, 0, np.inf], np.inf), "row 2"),
        (lambda: Censored.rounded([0, 1, np.nan]), "row 2"),
        (lambda: Censored.right([1, 2, 3], [1, 2, 2]), "event must be 1"),
        (lambda: Censored.levels([0, 1, 2], 1, 5), "integer from 1 to 5"),
        (lambda: Censored.clipped([0, 1, 2], 2, 1), "lowest must be at most highest"),
        (lambda: Censored.clipped([0, 1, 2], np.nan), "free of NaN"),
        (lambda: Censored.rounded([0, 1, 2], -1), "width must be 0 or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.log_prob(POINTS[1], make())
    with pytest.raises(TypeError, match="only log_prob"):
        model.survival(POINTS[1], Censored(0, 1))
    traced = jax.jit(lambda event: model.log_prob(POINTS[1], Censored.right(1.0, event)))(np.array([0, 1, 2]))
    assert_array_equal(np.isnan(traced), [False, False, True])


@pytest.mark.parametrize("link", [LINKS[2], *(pytest.param(LINKS[i], marks=pytest.mark.slow) for i in (0, 1, 3))])
def test_every_x_has_a_true_distribution(fan, link):
    model = untrained(fan, link)
    p = np.array([1e-10, 0.1, 0.5, 0.9, 1 - 1e-10])[:, None]
    with jax.enable_x64():
        model = jax.tree.map(lambda x: np.asarray(x, float), model)
        quantiles = np.asarray(model.quantile(POINTS, p))
        y = np.linspace(quantiles[0], quantiles[-1], 20_001)
        methods = model.pdf, model.cdf, model.survival, model.hazard, model.cumulative_hazard
        pdf, cdf, survival, hazard, cumulative = (np.asarray(method(POINTS, y)) for method in methods)
        mean, levels = model.mean(POINTS), model.cdf(POINTS, quantiles)
    assert_allclose(levels, np.broadcast_to(p, levels.shape), rtol=1e-6)
    assert_allclose(integrate.cumulative_trapezoid(pdf, y, axis=0, initial=0), cdf, atol=1e-4)
    assert_allclose([cdf[-1], survival[-1] * 1e10], 1, rtol=1e-5)
    assert_allclose([survival + cdf, hazard * survival / pdf, np.exp(-cumulative) / survival], 1, rtol=1e-8)
    assert_allclose(mean, y[0] + np.trapezoid(survival, y, axis=0), atol=1e-4)


@pytest.fixture(scope="module")
def trial():
    """Covariates with a rare group, and their effect."""
    rng = np.random.default_rng(1)
    x = np.c_[rng.normal(size=2000), rng.random(2000) < 0.2]
    return x, x @ [1, -1]


@pytest.mark.slow
def test_every_kind_of_censoring_recovers_the_effects(rng, trial):
    x, lead = trial
    y, visits = lead + rng.logistic(size=2000), 2 * rng.normal(size=2000)
    for response in [
        Censored.rounded(np.round(y / 2) * 2, 2),
        Censored.levels(np.clip(np.round(y), -1, 1), -1, 1),
        Censored.clipped(y, lowest=0),
        Censored.right(np.minimum(y, visits), y <= visits),
        Censored(np.where(y > visits, visits, -np.inf), np.where(y > visits, np.inf, visits)),
    ]:
        fit = n3pom.fit(x, response)
        assert np.all(abs(np.asarray(fit.params.effects(0.0)) - [1, -1]) < [0.15, 0.35])
        assert_allclose(fit.params.cdf([0, 0], 0.5), stats.logistic.cdf(0.5), atol=0.04)
        assert_allclose(fit.log_likelihood, fit.log_prob(x, response).sum(), rtol=1e-5)

    # Equal ends are exact values, and large offsets in small units change nothing.
    assert_allclose(n3pom.fit(x, Censored(y, y)).log_likelihood, n3pom.fit(x, y).log_likelihood, rtol=1e-4)
    plain = n3pom.fit(x, Censored.rounded(np.round(y)))
    moved = n3pom.fit(1e6 + 1e-6 * x, Censored.rounded(1e6 + 1e-6 * np.round(y), 1e-6))
    assert_allclose(moved.log_likelihood, plain.log_likelihood, rtol=1e-4)
    assert_allclose(moved.params.effects(1e6) * 1e-6, plain.params.effects(0.0), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "mps"])
def test_proportional_hazards(rng, trial, method):
    x, lead = trial
    time, end = (rng.exponential(size=2000) * np.exp(lead)) ** (1 / 1.5), rng.uniform(0, 3, 2000)
    model = n3pom.fit(x, Censored.right(np.minimum(time, end), time <= end), link="cloglog", method=method).params
    t = np.array([0.5, 1, 1.5])
    assert_allclose(model.effects(1.0), [1, -1], atol=0.2)
    assert_allclose(model.survival([0, 0], t), np.exp(-(t**1.5)), atol=0.04)


@pytest.mark.slow
def test_far_and_skewed_ends_do_not_crowd_the_rows(rng, trial):
    x, lead = trial
    y, visits = lead + rng.logistic(size=2000), 2 * rng.normal(size=2000)
    seen, early = np.minimum(y, visits), y <= visits
    inspected = Censored(np.where(early, -np.inf, np.exp(visits)), np.where(early, np.exp(visits), np.inf))
    u = np.array([-1.5, 0, 1.5])
    for response, points in [
        (inspected, np.exp(u)),
        *((Censored(seen, np.where(early, y, far)), u) for far in (999, 1e9)),
    ]:
        model = n3pom.fit(x, response).params
        assert_allclose(model.effects(points)[:, 0], 1, atol=0.15)
        assert_allclose(model.cdf([0, 0], points), stats.logistic.cdf(u), atol=0.05)


@pytest.mark.slow
def test_rare_events(rng):
    """The cases of a large cohort, and a sample of its survivors who each stand for 10,000."""
    case = np.arange(2000) < 1000
    x = np.c_[rng.normal(size=2000) - case, rng.normal(size=2000)]
    response = Censored.right(np.where(case, rng.random(2000), 1), case)
    model = n3pom.fit(x, response, weights=np.where(case, 1, 1e4)).params
    t = np.array([0.2, 0.5, 1])
    assert_allclose(model.effects(t), [[1, 0]] * 3, atol=0.2)
    assert_allclose(model.cdf([0, 0], t), t * 1e-4 / np.exp(0.5), rtol=0.25)


@pytest.mark.slow
def test_nearly_empty_grades_keep_their_small_chances(rng, trial):
    x, lead = trial
    cuts = np.array([-np.inf, -3, -2.9, 0, 0.1, 3, np.inf])
    grades = np.digitize(lead + rng.logistic(size=2000), cuts[1:-1])
    truth = np.log(stats.logistic.cdf(cuts[grades + 1] - lead) - stats.logistic.cdf(cuts[grades] - lead))
    assert 0 < n3pom.fit(x, Censored.levels(grades, 0, 5)).log_likelihood - truth.sum() < 15


@pytest.mark.slow
def test_separation_is_reported(rng, trial):
    x, lead = trial
    y, rare = lead + rng.logistic(size=2000), x[:, 1] == 1
    one_event = ~rare | (np.arange(2000) == rare.argmax())
    assert n3pom.fit(x, Censored.right(y, one_event)).status == Status.CONVERGED
    for response in [
        Censored.right(y, ~rare),
        Censored.right(y, 0),
        Censored.levels(np.digitize(x[:, 0], [-1, 0, 0.3]), 0, 3),
        Censored.levels(np.where(rare, 0, np.digitize(y, [-1, 1])), 0, 2),
    ]:
        with pytest.raises(FitError, match="separate the rows"):
            n3pom.fit(x, response)
    with pytest.raises(ValueError, match=r"use pom\.fit"):
        n3pom.fit(x, Censored.levels(y > 0, 0, 1))
