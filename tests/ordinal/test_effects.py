"""How well the default fit finds the effects of the paper's synthetic design, and states their uncertainty."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrank.ordinal import n3pom

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
U = np.linspace(3, 6, 13)


def synthetic(rng, m, size=1000, num_noise=0):
    angle = rng.uniform(0, 2 * np.pi, size)
    x = rng.uniform(size=(size, 1)) * np.c_[np.cos(angle), np.sin(angle)]
    constant = 9 + x @ [1, -1] + rng.logistic(size=size)
    discriminant = 1 + x @ m * constant
    y = np.where(discriminant > 0, constant / (1 + np.sqrt(abs(discriminant))), 7)
    return np.c_[x, rng.normal(size=(size, num_noise))], np.clip(y, 1, 7)


def truth(m):
    return [1, -1] - np.outer(U**2, m)


def test_bands_cover_and_the_test_finds_the_effect_that_varies(rng):
    m, results = [0.05, 0], []
    for key in jax.random.split(KEY, 20):
        fit = n3pom.fit(*synthetic(rng, m))
        draws = n3pom.bootstrap(key, fit, 50)
        (lower, upper), wide = n3pom.bands(fit, draws, U), n3pom.bands(fit, draws, U, simultaneous=True)
        assert np.all((wide.lower < lower) & (lower < fit.params.effects(U)) & (upper < wide.upper))
        inside = [(low < truth(m)) & (truth(m) < high) for low, high in [(lower, upper), wide]]
        rejected = n3pom.variation_test(fit, draws).pvalue < 0.05
        results.append([inside[0].mean(), inside[1].all(0).mean(), np.mean(upper - lower), *rejected])
    pointwise, simultaneous, width, power, size = np.mean(results, axis=0)
    assert pointwise >= 0.9 and simultaneous >= 0.9 and width < 0.85
    assert power >= 0.7 and size <= 0.15


def test_a_count_narrows_the_bands_like_repeated_rows(rng):
    x, y = synthetic(rng, [0, 0])
    fits = [n3pom.fit(x, y, weights=np.full(1000, count)) for count in (1.0, 9.0)]
    single, repeated = (n3pom.bootstrap(KEY, fit, 50, penalty=1e7).effects(4.5).std(0) for fit in fits)
    # Under proportional odds, an effect's variance is 3 / sum(x²).
    assert_allclose([single, 3 * repeated], [np.sqrt(3 / np.sum(x**2, axis=0))] * 2, rtol=0.25)


def test_noise_covariates_do_not_hide_a_varying_effect(rng):
    m, gains, errors = [0.05, -0.05], [], []
    held_out = synthetic(rng, m, 20_000, 20)
    for _ in range(5):
        rows = synthetic(rng, m, num_noise=20)
        fit, constant = n3pom.fit(*rows), n3pom.fit(*rows, penalty=1e7)
        gains.append(np.mean(fit.log_prob(*held_out) - constant.log_prob(*held_out)))
        errors.append([np.mean((f.params.effects(U)[:, :2] - truth(m)) ** 2) for f in (fit, constant)])
    found, without = np.median(errors, axis=0)
    assert min(gains) > 0 and found < without / 3


def test_many_sorted_rows_are_fitted_in_batches(rng):
    m = [0.05, -0.05]
    x, y = synthetic(rng, m, 200_000)
    order = np.argsort(x[:, 0])
    assert_allclose(n3pom.fit(x[order], y[order]).params.effects(U), truth(m), atol=0.08)


def test_an_outlier_does_not_shake_the_batches(rng):
    x = rng.normal(size=(100_000, 1))
    y = np.r_[1000, x[1:, 0] + np.log(rng.exponential(size=99_999))]
    assert_allclose(n3pom.fit(x, y, link="cloglog", penalty=1.0).params.effects([-2.0, 0.0, 1.0]), 1, atol=0.08)


def test_bad_draws_name_the_cause(fan):
    fit = n3pom.fit(*fan, penalty=0.1)
    with pytest.raises(ValueError, match="bootstrap's result"):
        n3pom.bands(fit, fit.params, U)
    with pytest.raises(ValueError, match="one per covariate"):
        n3pom.bootstrap(KEY, fit, penalty=[1, 2, 3])
    with pytest.raises(ValueError, match='method="auto"'):
        n3pom.bootstrap(KEY, n3pom.fit(*fan, method="mps"))
