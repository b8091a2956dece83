import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxrank import FitError
from jaxrank.inference import Status
from jaxrank.ordinal import n3pom


@pytest.mark.parametrize(
    ("name", "method", "least"),
    [
        ("real-estate", "auto", -3.38),
        ("autoMPG6", "auto", -2.27),
        ("concrete", "auto", -3.58),
        # The continuous proportional-odds model's scores.
        ("real-estate", "mps", -3.459),
        ("autoMPG6", "mps", -2.321),
        ("concrete", "mps", -3.727),
    ],
)
@pytest.mark.slow
def test_held_out_log_density(load, name, method, least):
    x, y = load(name)
    test = np.arange(len(y)) % 5 == 0
    fit = n3pom.fit(x[~test], y[~test], method=method)
    assert fit.log_prob(x[test], y[test]).mean() >= least
    assert fit.params.margin() >= 0
    assert_allclose(fit.log_likelihood, fit.log_prob(x[~test], y[~test]).sum(), rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "mps"])
@pytest.mark.slow
def test_the_papers_real_estate_findings(load, method):
    x, y = load("real-estate")
    age, distance, shops = np.asarray(n3pom.fit(x, y, method=method).params.effects([20, 40, 70]) * x.std(0)).T
    assert age[0] < -0.5 and abs(age[2]) < abs(age[0]) * 0.6
    assert distance[2] < distance[1] < distance[0] < -1
    assert shops[0] > shops[1] > 0 and shops[2] > 0


def test_the_papers_ball_holds_every_row(load):
    x, y = load("real-estate")
    radius = n3pom.fit(x, y, method="mps").params.frame.domain.radius
    assert_allclose(radius, np.linalg.norm(stats.zscore(x), axis=1).max() + 0.01, rtol=1e-5)


@pytest.mark.slow
def test_mps_trains_both_layers_with_any_optimizer(fan):
    options = {"method": "mps", "optimizer": optax.adam(0.02), "bound": "cell", "width": 7}
    start, end = (n3pom.fit(*fan, num_steps=steps, **options) for steps in (1, 1500))
    assert end.params.curves.w1.shape == (2, 7)
    assert np.abs(end.params.curves.w1 - start.params.curves.w1).max() > 0.1
    assert end.log_likelihood > start.log_likelihood + 20 and end.params.margin() >= 0


@pytest.mark.slow
def test_a_varying_effect_is_recovered(rng):
    """The paper's design: `a(u) = 2u - 9` and `b(u) = (-1 + 0.05u², 1 - 0.05u²)`."""
    x = rng.uniform(-0.5, 0.5, (8000, 2))
    gap = x[:, 0] - x[:, 1]
    constant = 9 + gap + rng.logistic(size=8000)
    y = constant / (1 + np.sqrt(np.maximum(1 + 0.05 * gap * constant, 0)))
    u = np.linspace(3, 6, 7)[:, None]
    assert_allclose(n3pom.fit(x, y).params.effects(u[:, 0]), (1 - 0.05 * u**2) * [1, -1], atol=0.25)


@pytest.mark.parametrize("noise", [1.0, 1e-3])
@pytest.mark.slow
def test_awkward_columns_and_little_noise(rng, noise):
    x = rng.normal(size=(1000, 2))
    errors = noise * rng.logistic(size=1000)
    columns = np.c_[x, 2 * x[:, 0], np.full(1000, 7.3)]
    fit = n3pom.fit(columns, x @ [1, -2] + errors, penalty=1.0)
    assert 0 < fit.log_likelihood - stats.logistic(scale=noise).logpdf(errors).sum() < 30
    assert abs(fit.params.effects(0.0)[3]) < 1e-4


@pytest.fixture
def linear(rng):
    """Rows of the shape of `fan`, and each one's true log-density."""
    x, errors = rng.normal(size=(300, 2)), rng.logistic(size=300)
    return x, x @ [1, -1] + errors, stats.logistic.logpdf(errors)


def assert_near_the_truth(fit, x, y, true_log_densities):
    assert abs(np.mean(fit.log_prob(x, y) - true_log_densities)) < 0.08


@pytest.mark.parametrize("rate", [0.4, 1.0, -1.0, 3.0, -3.0])
@pytest.mark.slow
def test_a_skewed_response(linear, rate):
    x, y, truth = linear
    skewed = np.exp(rate * y) / rate
    fit = n3pom.fit(x, skewed, penalty=1.0)
    assert_near_the_truth(fit, x, skewed, truth - rate * y)
    assert_allclose(fit.log_likelihood, fit.log_prob(x, skewed).sum(), rtol=1e-4)
    assert_allclose(fit.params.effects(1 / rate), [1, -1], atol=0.25)


def test_tied_zeros_do_not_become_a_spike(rng, linear):
    x = linear[0]
    counts = rng.poisson(np.exp(2 + 1.5 * x[:, 0]) * rng.exponential(size=300)).astype(float)
    model = n3pom.fit(x, counts, penalty=1.0).params
    assert model.pdf([-1.3, 0], 0.0) < 2  # The chance of a zero there is about a half.


@pytest.mark.parametrize("outlier", [99, -9999, 1e7])
def test_one_far_response_does_not_erase_the_effects(linear, outlier):
    x, y, truth = linear
    fit = n3pom.fit(x, np.r_[outlier, y[1:]], penalty=1.0)
    assert_near_the_truth(fit, x[1:], y[1:], truth[1:])
    assert_allclose(fit.params.effects(0.0), [1, -1], atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(("link", "signal"), [("logit", 1e4), ("cloglog", 100), ("cloglog", 1e3)])
def test_a_very_strong_signal(rng, link, signal):
    x, law = rng.normal(size=(300, 2)), {"logit": stats.logistic, "cloglog": stats.gumbel_l}[link]
    errors = law.rvs(size=300, random_state=rng)
    y = signal * x @ [1, -1] + errors
    assert_near_the_truth(n3pom.fit(x, y, link=link, penalty=1.0), x, y, law.logpdf(errors))


@pytest.mark.parametrize("gap", [1e-2, 1e-3, 1e-4])
def test_nearly_collinear_columns_keep_their_difference(linear, gap):
    x, y, truth = linear
    x = x @ [[1, 1], [0, gap]]
    assert_near_the_truth(n3pom.fit(x, y, penalty=1.0), x, y, truth)


@pytest.mark.parametrize(("weight", "penalty"), [(1e-6, 0.3), (1.0, 1e7)])
@pytest.mark.slow
def test_an_overwhelming_penalty_leaves_proportional_odds(linear, weight, penalty):
    x, y, truth = linear
    fit = n3pom.fit(x, y, weights=np.full(300, weight), penalty=penalty)
    assert_near_the_truth(fit, x, y, truth)
    assert np.ptp(fit.params.effects([-3.0, 0.0, 3.0]), axis=0).max() < 0.01


def test_counts_past_32_bits_do_not_wrap(linear):
    x, y, _ = linear
    fit = n3pom.fit(x, y, weights=np.full(300, 2**32 + 1), penalty=1.0)
    assert_allclose(fit.num_observations, 300 * 2.0**32, rtol=1e-6)


def test_bad_columns_are_named(linear):
    x, y, _ = linear
    with pytest.raises(ValueError, match="column 1 is nan"):
        n3pom.fit(x * [1, np.nan], y, penalty=1.0)
    with pytest.raises(FitError, match=r"3 rows are too few for 2 covariates\. Drop column 1"):
        n3pom.fit(x, y, weights=np.where(np.arange(300) < 3, 1.0, 0), penalty=1.0)


def test_a_few_rows_in_perfect_order_are_refused(linear):
    x, y, _ = linear
    x[:5], weights = np.c_[np.arange(5), [1, 0, 0, 1, 0]], np.where(np.arange(300) < 5, 1.0, 0)
    with pytest.raises(FitError, match="so few rows are in the order"):
        n3pom.fit(x, np.r_[0, 1.3, 2, 3.2, 3.9, y[5:]], weights=weights, penalty=1.0)
    assert n3pom.fit(x, np.r_[0, 2, 1.3, 3.9, 3.2, y[5:]], weights=weights, penalty=1.0).converged


def test_counts_of_a_few_levels_are_refused_like_repeated_rows(linear):
    x, y, _ = linear
    with pytest.raises(FitError, match="repeats 15 values or fewer"):
        n3pom.fit(x, y, weights=np.where(np.arange(300) < 10, 50.0, 0), penalty=1.0)


def test_stray_values_do_not_pass_for_more_levels(linear):
    x, y, _ = linear
    y, weights = np.r_[np.arange(10, 30), np.round(y[20:] / 2)], np.where(np.arange(300) < 20, 1.0, 100)
    with pytest.raises(FitError, match="repeats 15 values or fewer"):
        n3pom.fit(x, y, weights=weights, penalty=1.0)


def test_a_failed_descent_is_not_called_converged(linear):
    x, y, _ = linear
    reckless = {"method": "mps", "optimizer": optax.sgd(100.0), "num_steps": 100}
    with pytest.raises(FitError, match="worse than a model without covariates"):
        n3pom.fit(x, y, **reckless)
    with pytest.raises(FitError, match="default method handles skew and outliers"):
        n3pom.fit(x, np.r_[1e7, y[1:]], **reckless)


def test_the_summary_tells_quartiles_apart_far_from_zero(fan):
    x, y = fan
    plain, moved = (n3pom.fit(x, y + offset, penalty=1.0).summary().splitlines()[-3:] for offset in (0, 1.7e9))
    quartiles = np.quantile(y, [0.25, 0.5, 0.75], method="inverted_cdf")
    assert_allclose(np.array(moved[0].split()[3:10:3], float) - 1.7e9, quartiles, atol=0.006)
    assert_allclose(*(np.array(table[1].split()[1:], float) for table in (plain, moved)), atol=0.02)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_units_do_not_matter(fan, dtype):
    x, y = (np.round(1000 * values) for values in fan)
    plain = n3pom.fit(x / 1000, y / 1000, penalty=1.0)
    moved_x, moved_y = (x + 1.7e9).astype(dtype), (y + 1.2e9).astype(dtype)
    moved = n3pom.fit(moved_x, moved_y, penalty=1.0)
    assert_allclose(moved.log_prob(moved_x, moved_y) + np.log(1000), plain.log_prob(x / 1000, y / 1000), atol=0.02)


@pytest.mark.slow
def test_weights_are_repeated_rows_in_any_order(rng, fan):
    x, y = fan
    weights = rng.integers(0, 3, len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), weights))
    weighted = n3pom.fit(x, np.where(weights > 0, y, np.nan), weights=weights)
    repeated = n3pom.fit(x[rows], y[rows])
    assert_allclose(weighted.penalty, repeated.penalty, rtol=0.02)
    assert_allclose(weighted.log_likelihood, repeated.log_likelihood, rtol=1e-3)
    assert [line.split()[0] for line in weighted.summary().splitlines()[-2:]] == ["x[0]", "x[1]"]


def test_bad_data_are_reported(fan):
    x, y = fan
    holed = np.where(np.arange(len(y)) == 3, np.nan, y)
    bad = [
        (holed, ValueError, "y must be finite.*row 3"),
        (0 * y, ValueError, "more than one value"),
        (np.round(y), FitError, "repeats 15 values or fewer"),
        (np.maximum(y, 0), FitError, "share the lowest or the highest y"),
        (x @ [1, 2], FitError, "linear function of x"),
    ]
    for response, error, message in bad:
        with pytest.raises(error, match=message):
            n3pom.fit(x, response, penalty=0.1)
    fits = jax.vmap(lambda y: n3pom.fit(x, y, penalty=0.1))(jnp.array([y] + [case[0] for case in bad]))
    assert_array_equal(fits.status, [Status.CONVERGED] + [Status.INVALID_INPUT] * 2 + [Status.NO_ESTIMATE] * 3)
    assert_array_equal(np.isnan(fits.params.effects(0.0)).all(1), [False] + [True] * 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sgd"}, "must be one of"),
        ({"optimizer": optax.sgd(1.0)}, "takes no optimizer"),
        ({"method": "mps", "penalty": 1.0}, "takes no penalty"),
        ({"penalty": -1.0}, "penalty must be finite"),
        pytest.param({"penalty": 1e39}, "finite in float32", marks=pytest.mark.filterwarnings("ignore:overflow")),
        ({"weights": [1, 2]}, "weights must have shape"),
        ({"width": 10**6}, "pass the limit"),
    ],
)
def test_bad_options_name_the_cause(fan, options, message):
    with pytest.raises(ValueError, match=message):
        n3pom.fit(*fan, **options)


def test_single_precision_data_stay_so_with_x64(fan):
    x, y = (np.asarray(values, np.float32) for values in fan)
    with jax.enable_x64():
        result = jax.eval_shape(lambda x, y: (fit := n3pom.fit(x, y), fit.log_prob(x, y)), x, y)
    assert all(leaf.dtype != np.float64 for leaf in jax.tree.leaves(result))


def test_what_the_fit_cannot_give_is_refused(fan):
    fit = n3pom.fit(*fan, penalty=0.1)
    for name in ("aic", "standard_errors"):
        with pytest.raises(NotImplementedError):
            getattr(fit, name)
    with pytest.raises(NotImplementedError, match="not differentiable"):
        jax.grad(lambda y: n3pom.fit(fan[0], y, penalty=0.1).log_likelihood)(jnp.asarray(fan[1]))
