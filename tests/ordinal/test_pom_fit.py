"""`pom.fit` and `npom.fit` against laws, a plain likelihood and a linear program."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from jaxrank import FitError
from jaxrank.inference import Status, likelihood_ratio_test
from jaxrank.ordinal import POM, npom, pom

slow = pytest.mark.slow
_rng = np.random.default_rng(0)
X = _rng.uniform(-1, 1, (200, 3))
Y = np.digitize(X @ [1, -0.5, 0] + _rng.logistic(size=200), [-1, 0, 1])
W = _rng.integers(1, 4, 200).astype(float)
LINE = np.arange(8.0)[:, None]


def fit(x=X, y=Y, weights=W, **options):
    """Pads with rows of weight 0, so that most tests share one compiled fit."""
    missing = 200 - len(y)
    x, y = np.pad(x, ((0, missing), (0, 0)), constant_values=np.nan), np.pad(y, (0, missing), constant_values=-1)
    function = npom.fit if "varying" in options else pom.fit
    return function(x, y, weights=np.pad(weights[: 200 - missing], (0, missing)), **{"num_levels": 4} | options)


def flat(model):
    return np.r_[model.thresholds, np.ravel(model.coefficients)]


def loss(params, weights, penalty=0.0):
    """In plain form, for column 1 varying if it has 3 slopes."""
    cuts, shared, own = params
    curves = cuts - (X[:, [0, 2]] @ shared)[:, None] - X[:, 1:2] * own
    shares = jnp.diff(jax.nn.sigmoid(curves), prepend=0, append=1)[np.arange(200), Y]
    variance = jnp.cov(X[:, 1], aweights=weights, bias=True)
    return penalty / 2 * variance * jnp.sum(jnp.diff(own) ** 2) - weights @ jnp.log(shares)


def parts(model):
    slopes = jnp.atleast_2d(model.coefficients)
    return model.thresholds, slopes[0, ::2], slopes[:, 1]


@pytest.mark.parametrize("options", [{}, {"varying": [1], "penalty": 30.0}], ids=["pom", "npom"])
def test_the_fit_is_stationary_and_its_covariance_inverts_the_hessian(options):
    result = fit(**options)
    point, unravel = ravel_pytree(parts(result.params))

    def objective(point):
        return loss(unravel(point), W, options.get("penalty", 0))

    gradient, hessian = jax.jit(lambda x: (jax.grad(objective)(x), jax.hessian(objective)(x)))(point)
    assert_allclose(gradient, 0, atol=1e-3)
    order = [0, 1, 2, 3, 5, 4, 7, 10] if options else [0, 1, 2, 3, 5, 4]
    assert_allclose(np.asarray(result.covariance)[np.ix_(order, order)], np.linalg.inv(hessian), atol=1e-6)
    assert_allclose(flat(result.standard_errors) ** 2, np.diag(result.covariance), rtol=1e-5)
    assert_allclose(W @ result.log_prob(X, Y), result.log_likelihood, rtol=1e-6)
    assert 6.1 < result.num_params < 7.9 if options else result.num_params == 6


def test_the_penalty_leads_from_npom_to_pom():
    small, large, stiff = fit(), fit(varying=[1]), fit(varying=[1], penalty=1e12)
    assert_allclose(stiff.params.coefficients, np.tile(small.params.coefficients, (3, 1)), atol=1e-5)
    assert_allclose(stiff.aic, small.aic, rtol=1e-6)
    test = likelihood_ratio_test(small, large)
    assert test.df == 2
    assert_allclose(test.statistic, 2 * (loss(parts(small.params), W) - loss(parts(large.params), W)), atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"varying": [1], "penalty": 30.0}], ids=["pom", "npom"])
@pytest.mark.parametrize(
    ("offset", "scale"), [(1e6, 1), (0, 1e-6), ([1.7e9, -1e6, 0], [60, 3, 1e-6]), (1, 1e-6), (0, 1e25)]
)
def test_units_change_nothing(options, offset, scale):
    plain, moved = fit(**options), fit(x := X * scale + offset, **options)
    assert_allclose(moved.params.coefficients * np.array(scale), plain.params.coefficients, atol=1e-5)
    assert_allclose(moved.standard_errors.coefficients * np.array(scale), plain.standard_errors.coefficients, 1e-4)
    assert_allclose(moved.log_prob(x, Y), plain.log_prob(X, Y), atol=2e-5)
    expected = plain.params.thresholds + np.sum(plain.params.coefficients * (np.array(offset) / scale), axis=-1)
    assert_allclose(moved.params.thresholds, expected, rtol=1e-4, atol=1e-5)


def test_replaced_parameters_owe_nothing_to_the_fit():
    fitted, own = fit(X + 1.7e9).params, POM([-1.0, 0.0, 1.0], [0.0, 0.0, 0.0])
    edited = eqx.tree_at(lambda m: (m.thresholds, m.coefficients), fitted, (own.thresholds, own.coefficients))
    assert_allclose(edited.log_prob(X + 1.7e9, Y), own.log_prob(X, Y), atol=1e-6)


def test_weights_are_repeated_rows():
    counted, repeated = fit(X[:60], Y[:60]), np.repeat(np.arange(60), W[:60].astype(int))
    listed, tiny = fit(X[repeated], Y[repeated], np.ones(200)), fit(X[:60], Y[:60], 1e-20 * W)
    assert_allclose(flat(counted.params), flat(listed.params), atol=1e-5)
    assert_allclose(counted.covariance, listed.covariance, atol=1e-5)
    assert_allclose(counted.bic, listed.bic, rtol=1e-6)
    assert_allclose(tiny.covariance * 1e-20, counted.covariance, atol=1e-5)


def test_integer_counts_and_penalties_do_not_wrap():
    counts, options = W.astype(np.int64) * 2**32 + 1, {"varying": np.int64(1), "penalty": 30 * 2**32}
    large, small = fit(weights=counts, **options), fit(varying=[1], penalty=30.0)
    assert_allclose(flat(large.params), flat(small.params), atol=1e-5)
    assert_allclose(large.log_likelihood, small.log_likelihood * 2.0**32, rtol=1e-6)


def test_an_unused_inner_level_keeps_its_column():
    result = pom.fit(LINE, [0, 0, 1, 0, 3, 1, 3, 3])
    assert_allclose(flat(result.params), [2.93095, 5.42756, 5.42756, 1.19407], atol=1e-4)
    assert_allclose(result.log_likelihood, -4.83736, atol=1e-5)
    assert_array_equal(result.params.probabilities(LINE)[:, 2], 0)
    assert result.num_params == 3


@pytest.mark.parametrize("options", [{}, {"varying": [1]}], ids=["pom", "npom"])
def test_it_does_not_matter_which_level_is_unused(options):
    y, x = np.minimum(Y, 2), X + 1000
    fits = [fit(x, y + (y >= unused), **options) for unused in range(4)]
    shares = np.array([result.params.probabilities(x) for result in fits])
    for unused, result in enumerate(fits):
        assert_array_equal(shares[unused, :, unused], 0)
        assert_allclose(np.delete(shares[unused], unused, axis=1), shares[3, :, :3], atol=1e-5)
        assert_allclose(result.aic, fits[3].aic, rtol=1e-6)
        assert_array_equal(np.isnan(result.standard_errors.thresholds), np.isinf(result.params.thresholds))
    assert fits[0].params.thresholds[0] == -np.inf and fits[3].params.thresholds[2] == np.inf


@pytest.mark.parametrize("rare", range(4))
def test_a_very_rare_level_leaves_the_others_alone(rare):
    without, result = (fit(weights=np.where(rare == Y, weight, W)) for weight in (0, 1e-9))
    assert_allclose(result.params.coefficients, without.params.coefficients, atol=1e-5)
    assert_allclose(result.standard_errors.coefficients, without.standard_errors.coefficients, rtol=1e-3)


def test_an_outlier_and_nearly_collinear_columns_are_fitted():
    plain, x, y = fit(X[1:], Y[1:], W[1:]), X.copy(), Y.copy()
    x[0, 1], y[0] = 999_999, 0
    assert_allclose(flat(fit(x, y).params), flat(plain.params), atol=1e-4)
    mixing = np.array([[1, 1, 1], [0, 1e-3, 0], [0, 0, 1]])
    assert_allclose(mixing @ fit(X @ mixing).params.coefficients, fit().params.coefficients, atol=1e-3)


@slow
def test_an_outlier_beyond_float32_is_fitted_in_float64():
    plain, x, y = fit(X[1:], Y[1:], W[1:], varying=[1]), X.copy(), Y.copy()
    x[0, 1], y[0] = -9999, 3
    result = fit(x, y, varying=[1])
    assert_allclose(flat(result.params), flat(plain.params), atol=1e-5)
    assert_allclose(flat(result.standard_errors), flat(plain.standard_errors), rtol=1e-3)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(result)} == {"float32", "int32"}


@slow
def test_float32_data_are_judged_by_their_own_precision_in_x64_mode():
    with jax.enable_x64(), pytest.raises(FitError, match=r"column 2 is a linear function.*precision of float32"):
        pom.fit(replaced(3 * X[:, 0] + 1).astype(np.float32), Y)


def replaced(column):
    return np.c_[X[:, :2], np.broadcast_to(column, 200)]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": replaced(1e6 + 0.1), "names": "abc"}, ValueError, "names must be"),
        ({"x": replaced(1e6 + 0.1), "names": list("abc")}, FitError, r'column 2 \("c"\) is constant'),
        ({"x": replaced(X[:, 0])}, FitError, "column 2 is a linear function of column 0,"),
        ({"x": replaced(3 - X[:, 0] - 7 * X[:, 1])}, FitError, "column 2 is .* of column 0 and column 1,"),
        ({"x": replaced(np.nan)}, ValueError, "column 2 is nan in row 0"),
        ({"x": X[:2], "y": [0, 1]}, FitError, "column 1 is a linear .* 2 rows cannot determine 3"),
        ({"x": replaced(Y + X[:, 2] / 3)}, FitError, "separated by column 2:"),
        ({"x": replaced(Y + X[:, 2] / 3), "varying": [1], "penalty": 1.0}, FitError, "separated by column 2:"),
        ({"x": replaced(np.arange(200) == Y.argmax())}, FitError, "separated by column 2:"),
        ({"x": replaced(X[:, 0] + (Y == 0) * (X[:, 1] > 0))}, FitError, "separated by column 0 and column 2:"),
        ({"x": replaced(X[:, 0] + 1e-3 * (np.arange(200) == Y.argmax()))}, FitError, "by column 0 and column 2:"),
        ({"x": replaced((Y > 0) * (X[:, 2] > 0))[:, [0, 2, 1]], "varying": [1]}, FitError, "by column 1:.*penalty"),
        ({"y": 0 * Y + 2}, FitError, "more than one value"),
        ({"y": Y + 1}, ValueError, "looks 1-based"),
        ({"y": Y + 1, "num_levels": None}, ValueError, "looks 1-based"),
        ({"y": Y / 2, "num_levels": None}, ValueError, "n3pom"),
        ({"y": np.r_[Y[:3], np.nan, Y[4:]]}, ValueError, "row 3 is not"),
        ({"y": np.r_[Y[:3], np.nan, Y[4:]], "num_levels": None}, ValueError, "row 3 is not"),
        ({"y": Y * 10**5, "num_levels": None}, ValueError, "past the limit"),
        ({"weights": -W}, ValueError, "weights must be"),
        ({"weights": 0 * W}, ValueError, "every row has weight 0"),
        ({"weights": 1e-50 * W}, ValueError, "rounds to 0 in float32"),
        ({"varying": [1], "penalty": -1.0}, ValueError, "penalty must be"),
        ({"varying": [True, False, True]}, ValueError, "varying must list"),
        ({"varying": ["age"]}, ValueError, "varying must list"),
    ],
)
def test_failures_name_their_cause(changes, error, message):
    with pytest.raises(error, match=message):
        fit(**changes)


def test_separation_on_a_line():
    with pytest.raises(FitError, match="separated by column 0"):
        pom.fit(LINE, [0, 0, 0, 1, 1, 1, 2, 2], num_levels=4)


def test_a_frame_with_its_columns_in_another_order_is_refused():
    frame, result = pd.DataFrame(X, columns=list("abc")), fit(names=list("abc"))
    assert_array_equal(result.log_prob(frame, Y), result.log_prob(X, Y))
    with pytest.raises(ValueError, match="fitted order"):
        result.log_prob(frame[list("bac")], Y)


def test_the_summary():
    result = fit(varying=["b"], names=list("abc"))
    lines = result.summary().splitlines()
    assert [line.split("  ")[0] for line in lines[4:]] == [
        *("a", "b at 0|1", "b at 1|2", "b at 2|3", "c"),
        *("threshold 0|1", "threshold 1|2", "threshold 2|3"),
    ]
    value, error = result.params.coefficients[0, 2], result.standard_errors.coefficients[0, 2]
    expected = [value, error, value / error, 2 * stats.norm.sf(abs(value / error))]
    assert_allclose(np.array(lines[8].split()[1:], float), expected, rtol=1e-3)


def test_a_fit_says_where_its_curves_cross():
    result = fit(y=np.digitize((1.05 + X[:, 1]) * special.logit((X[:, 2] + 1) / 2)[::-1], [-1, 0, 1]), varying=[1])
    assert result.num_crossed == np.sum(result.params.margin(X) < 0)
    rare = fit(weights=np.where(Y == 1, X[:, 1] > 0.7, W), varying=[1])
    assert rare.num_crossed > 0 and f"cross at {rare.num_crossed} of the rows" in rare.summary()


@slow
def test_an_exact_npom_does_not_extrapolate_to_a_negative_probability():
    model = npom.fit([[0]] * 3 + [[1]] * 3, [0, 1, 2] * 2, weights=[2, 6, 2, 4, 2, 4]).params
    assert_allclose(model.probabilities([[0], [1]]), [[0.2, 0.6, 0.2], [0.4, 0.2, 0.4]], atol=1e-6)
    with pytest.raises(ValueError, match="cross at row 1"):
        model.probabilities([[0], [2]])


@slow
def test_no_covariates_and_two_levels():
    counts = np.bincount(Y)
    result, shares = npom.fit(X[:, :0], Y), counts.cumsum()[:-1] / 200
    assert_allclose(result.params.probabilities(X[0, :0]), counts / 200, rtol=1e-5)
    assert_allclose(result.standard_errors.thresholds, (200 * shares * (1 - shares)) ** -0.5, rtol=1e-5)
    assert "threshold 2|3" in result.summary()
    table = npom.fit([[0], [0], [1], [1]], [0, 1, 0, 1], weights=[30, 10, 5, 20])
    assert_allclose(flat(table.params), np.log([3, 12]), rtol=1e-5)
    assert_allclose(table.standard_errors.coefficients**2, 1 / 30 + 1 / 10 + 1 / 5 + 1 / 20, rtol=1e-4)


@slow
def test_loglog_mirrors_cloglog():
    up, down = fit(link="loglog"), fit(y=3 - Y, link="cloglog")
    assert_allclose(up.params.thresholds, -down.params.thresholds[::-1], atol=1e-5)
    assert_allclose(up.standard_errors.coefficients, down.standard_errors.coefficients, rtol=1e-4)
    assert_allclose(W @ np.log(np.diff(stats.gumbel_r.cdf(edges(up.params)))[range(200), Y]), up.log_likelihood, 1e-6)


@slow
def test_a_light_row_far_into_a_steep_tail():
    x, y, weights = np.r_[[[-9.0, 9, 0]], X[1:]], np.r_[3, Y[1:]], np.r_[1e-4, W[1:]]
    result = fit(x, y, weights, link="cloglog")
    assert result.log_prob(x[0], 3) < -1000

    def objective(point):
        survival = -jnp.exp(point[:3] - (x @ point[3:])[:, None])
        upper, lower = (jnp.pad(survival, ((0, 0), pad))[np.arange(200), y] for pad in [(0, 1), (1, 0)])
        return -weights @ (lower + jnp.where(y == 3, 0, jnp.log(-jnp.expm1(jnp.where(y == 3, -1, upper - lower)))))

    with jax.enable_x64():
        hessian = jax.jit(jax.hessian(objective))(flat(result.params).astype(float))
    assert_allclose(flat(result.standard_errors), np.diag(np.linalg.inv(hessian)) ** 0.5, rtol=1e-3)


def edges(model):
    return np.r_[-np.inf, model.thresholds, np.inf] - (X @ model.coefficients)[:, None]


@slow
def test_derivatives_match_differences():
    def outputs(t):
        result = npom.fit(X + t * X[::-1], Y, weights=W + t * X[:, 0], varying=[1], penalty=30 + 10 * t)
        return result.params.thresholds, result.standard_errors.coefficients, result.aic, result.log_prob(X[0], 1)

    def total(t):
        return jnp.sum(ravel_pytree(outputs(t))[0] * np.r_[np.arange(1, 13), 0.01, 1])

    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(total))
        assert_allclose(both(0.0)[1], (both(1e-4)[0] - both(-1e-4)[0]) / 2e-4, rtol=1e-4)


@slow
def test_stacked_fits_find_separation_exactly_where_a_linear_program_does(rng):
    x = np.concatenate([rng.integers(0, 3, (150, 14, 2)), rng.normal(size=(150, 14, 2))]).astype(np.float32)
    y = np.digitize(x @ [3, -2] + rng.logistic(size=(300, 14)), [0, 2])
    y[:, :3], x[0, 0, 0] = np.sort(y[:, :3]), np.nan
    fits = jax.jit(jax.vmap(lambda x, y: pom.fit(x, y, num_levels=3)))(x, y)

    def exists(x, y):
        """By Stiemke's lemma."""
        y = np.unique(y, return_inverse=True)[1]
        cuts = np.eye(y.max() + 1, y.max())
        rows = np.r_[np.c_[cuts[y], x][y < y.max()], -np.c_[cuts[y - 1], x][y > 0]]
        return optimize.linprog(np.zeros(len(rows)), A_eq=rows.T, b_eq=0 * rows[0], bounds=(1, None)).success

    expected = [Status.CONVERGED if exists(*rows) else Status.NO_ESTIMATE for rows in zip(x[1:], y[1:], strict=True)]
    assert 50 < expected.count(Status.NO_ESTIMATE) < 250
    assert fits.status.tolist() == [Status.INVALID_INPUT, *expected]
    assert_array_equal(np.isnan(fits.params.coefficients).all(1), ~fits.converged)
    assert_array_equal(np.isnan(fits.standard_errors.coefficients).all(1), ~fits.converged)


@slow
def test_many_rows_equal_their_table(rng):
    rows = rng.permutation(np.repeat(np.arange(200), 500 * W.astype(int)))
    listed, counted = pom.fit(X[rows], Y[rows]), fit(weights=500 * W)
    assert_allclose(flat(listed.params), flat(counted.params), atol=1e-5)
    assert_allclose(flat(listed.standard_errors), flat(counted.standard_errors), rtol=1e-4)
    assert_allclose(listed.log_likelihood, counted.log_likelihood, rtol=1e-6)


@slow
def test_the_score_test_is_pearsons_on_a_table():
    x, y, counts = np.repeat([[0.0], [1.0]], 4, axis=0), np.tile(np.arange(4), 2), np.array([9, 20, 7, 4, 12, 8, 6, 15])
    expected = pom.fit(x, y, weights=counts).params.probabilities(x[::4]) * counts.reshape(2, 4).sum(1)[:, None]
    pearson = stats.chisquare(counts, np.ravel(expected), ddof=5, sum_check=False)
    test = pom.proportional_odds_test(x, y, weights=counts)
    assert_allclose([test.statistic, test.pvalue, test.df], [*pearson, 2], rtol=1e-4)
    assert_allclose(test.column_statistics, test.statistic, rtol=1e-5)
    with pytest.raises(ValueError, match="3 or more levels"):
        pom.proportional_odds_test(x, y % 2 * 3, weights=counts)
    with pytest.raises(FitError, match="column 0 is constant"):
        pom.proportional_odds_test(0 * x, y, weights=counts)


@slow
def test_the_score_test_holds_its_level_and_finds_the_column(rng):
    x, noise = X @ [[1, 0, 0], [0, 1, 1], [0, 0, 0.3]], rng.logistic(size=(3000, 200))
    noise[2000:] *= np.exp(0.7 * x[:, 0])
    y = np.digitize(X @ [1, -0.5, 0] + noise, [-1, 0, 1])
    tests = jax.vmap(lambda y: pom.proportional_odds_test(x, y, num_levels=4))(y)
    pvalues = np.c_[tests.pvalue, tests.column_pvalues]
    assert stats.kstest(pvalues[:2000], "uniform").pvalue.min() > 0.005
    assert_allclose(np.mean(pvalues[:2000] < 0.05, axis=0), 0.05, atol=0.015)
    power = np.mean(pvalues[2000:] < 0.05, axis=0)
    assert power[:2].min() > 0.7 and power[2:].max() < 0.12


def test_a_frame_may_mix_numbers_and_booleans_but_not_text():
    model, frame = POM([0.0], [1.0, -2.0, 0.5]), pd.DataFrame({"a": [0.5, 1.5], "b": [True, False]})
    assert_allclose(model.cdf(frame.assign(c=pd.array([3, -3], "Int64")), 0), 0.5, rtol=1e-6)
    with pytest.raises(TypeError, match="real numbers"):
        model.cdf(frame.assign(c=["3", "-3"]), 0)
