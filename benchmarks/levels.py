"""Responses with a few ordered levels."""

import functools

import jax
import numpy as np
from job import Job
from statsmodels.miscmodels.ordinal_model import OrderedModel

from jaxrank.ordinal import npom, pom


def ratings(shape, size, num_levels, rng):
    x = rng.standard_normal((*shape, size), np.float32)
    latent = x @ rng.normal(size=size) / size**0.5 + rng.logistic(size=shape)
    return x, np.digitize(latent, np.linspace(-2.5, 2.5, num_levels - 1)).astype(np.int32)


def estimates(fit, num_levels, x, y):
    result = fit(x, y, num_levels=num_levels)
    return result.params.coefficients, result.standard_errors.coefficients


def statsmodels_estimates(x, y):
    result = OrderedModel(y, x.astype(float), distr="logit").fit(method="bfgs", disp=0)
    return result.params[: x.shape[1]], result.bse[: x.shape[1]]


def same_estimates(ours, theirs):
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-3)
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-3)


def many_fits(x, y):
    return jax.vmap(functools.partial(estimates, pom.fit, 5))(x, y)[0]


def statsmodels_fits(x, y):
    return np.array([statsmodels_estimates(*rows)[0] for rows in zip(x, y, strict=True)])


def jobs():
    large, huge = (functools.partial(ratings, (num_rows,), 20, 7) for num_rows in (10**5, 10**6))
    ours, varying = (functools.partial(estimates, model.fit, 7) for model in (pom, npom))
    name = "pom.fit with standard errors, 100,000 × 20, 7 levels"
    yield Job(name, ours, large, "statsmodels", statsmodels_estimates, 60, same_estimates)
    yield Job("pom.fit with standard errors, 10⁶ × 20, 7 levels", ours, huge, "none", None, None)
    yield Job("npom.fit with standard errors, 100,000 × 20, 7 levels", varying, large, "none", None, None)
    studies = functools.partial(ratings, (1000, 200), 3, 5)
    yield Job(
        "pom.fit, 1,000 vmapped of 200 × 3", many_fits, studies, "statsmodels", statsmodels_fits, None, peer_rows=20
    )


JOBS = list(jobs())
