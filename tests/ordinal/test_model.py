from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxrank.ordinal import N3POM, n3pom
from tests import oracles

KEY = jax.random.key(0)
POINTS = np.array([[0.0, 0.0], [-0.4, 0.9], [0.45, -0.2], [6.0, -9.0]])


@pytest.fixture(scope="module")
def model(fan):
    return n3pom.fit(*fan, penalty=0.1).params


def in_float64(model):
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float64), model)


def test_the_density_is_the_slope_of_the_cdf_and_integrates_to_one(model):
    y = np.linspace(-40, 40, 80_001)[:, None]
    with jax.enable_x64():
        model = in_float64(model)
        density, cdf = np.exp(model.log_prob(POINTS, y)), np.asarray(model.cdf(POINTS, y))
    assert_allclose(np.cumsum(density, axis=0) * 1e-3, cdf, atol=3e-3)
    assert_allclose(cdf[[0, -1]], [[0] * 4, [1] * 4], atol=1e-6)


def test_quantile_inverts_the_cdf_in_the_tails_and_beyond_the_domain(model):
    p = np.array([1e-12, 1e-4, 0.1, 0.5, 0.9, 0.9999])[:, None]
    assert_allclose(model.cdf(POINTS, model.quantile(POINTS, p)), np.broadcast_to(p, (6, 4)), rtol=1e-4)
    assert_array_equal(model.quantile(POINTS[0], [0, 1]), [-np.inf, np.inf])
    assert_array_equal(model.cdf(POINTS[0], [-np.inf, np.inf]), [0, 1])
    assert np.isfinite(model.quantile(POINTS[0], 1 - 1e-12))


def test_a_bent_response_has_a_true_distribution(fan):
    model = n3pom.fit(fan[0], np.exp(2 * fan[1]), penalty=0.1).params
    p = np.array([1e-9, 0.02, 0.3, 0.7, 0.98, 1 - 1e-9])[:, None]
    with jax.enable_x64():
        model = in_float64(model)
        y = model.quantile(POINTS, p)
        cdf, slope = jax.jvp(lambda y: model.cdf(POINTS, y), [y], [jnp.ones_like(y)])
        assert_allclose(special.logit(np.asarray(cdf)), np.broadcast_to(special.logit(p), (6, 4)), atol=1e-5)
        assert_allclose(model.log_prob(POINTS, y), np.log(slope), atol=1e-5)


def test_far_tails_are_not_clipped(model):
    logs = np.asarray(model.log_prob(POINTS[0], [[-300, -200, -100], [100, 200, 300]]))
    assert np.all(logs < -40)
    assert_allclose(np.diff(logs)[:, 0], np.diff(logs)[:, 1], rtol=1e-4)


def test_samples_follow_the_cdf(model):
    levels = model.cdf(POINTS, model.sample(KEY, POINTS, shape=(5000,)))
    assert np.all(stats.kstest(np.asarray(levels), "uniform").pvalue > 1e-3)


def test_effects_are_log_odds_ratios_of_exceeding(model):
    y, step = np.array([-1.0, 0.2, 1.5]), 0.25
    logits = special.logit(1 - np.asarray(model.cdf(step * np.eye(3, 2)[:, None], y), float))
    assert_allclose(model.effects(y), (logits[:2] - logits[2]).T / step, atol=1e-3)


def test_penalty_follows_its_formula(model, fan):
    x, y = fan
    t = np.linspace(0, 1, 4001)
    with jax.enable_x64():
        model = in_float64(model)
        b = np.asarray(model.effects(y.min() + np.ptp(y) * (1e-6 + t * (1 - 2e-6)))) * x.std(0)
        found = float(model.penalty(2.0) - model.penalty(1.0))
        of_second = float(model.penalty([1.0, 2.0]) - model.penalty(1.0))
    first = np.gradient(b, t, axis=0, edge_order=2)
    second = np.gradient(first, t, axis=0, edge_order=2)
    sizes = [np.trapezoid(np.sum(v @ np.corrcoef(x.T) * v, axis=1), t) for v in (first, second)]
    assert_allclose(found, sizes[0] + 0.03 * sizes[1], rtol=1e-3)
    assert_allclose(of_second, np.trapezoid(first[:, 1] ** 2 + 0.03 * second[:, 1] ** 2, t), rtol=1e-3)
    with pytest.raises(ValueError, match="one per covariate"):
        model.penalty([1.0, 2.0, 3.0])


@pytest.mark.parametrize("method", ["log_prob", "quantile"])
def test_derivatives_to_second_order(model, method):
    with jax.enable_x64():
        model = in_float64(model)

        def function(t):
            moved = eqx.tree_at(lambda m: m.curves.w2, model, model.curves.w2 * (1 + t[0]))
            return getattr(moved, method)(POINTS + t[1], np.array([0.41, 0.73, 0.2, 0.1]) + t[2]).sum()

        oracles.check_derivatives(function, np.zeros(3))


def test_the_mean_and_its_gradient_follow_the_quantiles(model):
    p = (np.arange(20_000)[:, None] + 0.5) / 20_000
    with jax.enable_x64():
        model = in_float64(model)
        found, expected = (
            jax.jvp(mean, [POINTS], [np.ones_like(POINTS)])
            for mean in (model.mean, lambda x: model.quantile(x, p).mean(0))
        )
    assert_allclose(found, expected, atol=2e-3)


def test_a_model_saved_by_version_0_1_0_loads(fan):
    model = eqx.tree_deserialise_leaves(Path(__file__).with_name("n3pom-0.1.0.eqx"), N3POM.from_data(*fan, key=KEY))
    assert_allclose(model.log_prob(POINTS, 0.5), [-0.86241, -0.28531, -1.87493, -11.18329], atol=1e-4)


def test_the_frame_gets_no_gradient(model, fan):
    grads = jax.grad(lambda m: m.log_prob(*fan).sum() + m.penalty() + m.margin())(model)
    assert not any(leaf.any() for leaf in jax.tree.leaves(grads.frame))
    assert all(leaf.any() for leaf in jax.tree.leaves(grads.curves))


@pytest.mark.parametrize("domain", [2.0, (-1, 3), ([0, 5], [1, 5]), (0, [1, 1e6]), (1.7e9, 1.7e9 + 50)])
def test_new_models_are_monotone(domain):
    assert N3POM(2, response_range=(0, 1), domain=domain, key=KEY, width=50).margin() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response_range": (1, 1)}, "lower end first"),
        ({"response_range": (0, np.inf)}, "must be finite"),
        ({"response_range": 3}, "lowest, highest"),
        ({"domain": (1, -1)}, "lower end first"),
        ({"domain": ([0, 0], [1, 1, 1])}, "lower end has shape"),
        ({"domain": 0}, "radius above 0"),
        ({"domain": np.zeros((3, 2))}, "domain must be a radius"),
        ({"width": 0}, "width must be at least 1"),
    ],
)
def test_bad_limits_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        N3POM(3, **{"response_range": (0, 1), "domain": 1.0, "key": KEY} | options)
