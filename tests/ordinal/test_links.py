import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from jaxrank.ordinal._links import LINKS

LAWS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l, "loglog": stats.gumbel_r}
every_link = pytest.mark.parametrize("name", LINKS)


@every_link
def test_links_equal_scipys_laws(name):
    link, law, t = LINKS[name], LAWS[name], np.array([-30, -9, -2.5, -0.1, 0, 0.3, 2.5, 9, 30], np.float32)
    found = jax.jit(lambda t: [curve(t) for curve in link[:4]])(t)
    t = t.astype(float)
    quantiles = np.where(t < 0, law.ppf(special.expit(t)), law.isf(special.expit(-t)))
    assert_allclose(found[:3], [law.logcdf(t), law.logsf(t), law.logpdf(t)], rtol=2e-5, atol=1e-30)
    assert_allclose(found[3], quantiles, rtol=1e-5, atol=1e-6)
    assert_allclose([link.mean, link.deviation], [law.mean(), law.std()])


@every_link
def test_intervals_hold_in_both_tails_and_at_infinite_ends(name):
    lower = np.array([-21, 20, -1, -np.inf, 2, -np.inf, 1, np.inf, -1e4, 200], np.float32)
    upper = np.array([-20, 21, 0.5, -2, np.inf, np.inf, 1, np.inf, -200, 1e4], np.float32)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(LINKS[name].log_interval, (0, 1))))(lower, upper)
    law = LAWS[name]
    tails = [[law.logcdf(-20), law.logcdf(-21)], [law.logsf(20), law.logsf(21)]]
    middle = np.log(law.cdf(upper[2:6].astype(float)) - law.cdf(lower[2:6].astype(float)))
    assert_allclose(values[:6], [*special.logsumexp(tails, 1, [1, -1]), *middle], rtol=1e-5)
    assert_array_equal(values[6:8], -np.inf)
    assert jnp.isfinite(jnp.array(slopes)).all()
