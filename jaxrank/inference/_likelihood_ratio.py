"""The likelihood-ratio test (Wilks, 1938)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.stats import chi2
from jaxtyping import Array, Float, Int32

from jaxrank._core.checks import report, spoil
from jaxrank.inference._fit import Fit


class LikelihoodRatio(NamedTuple):
    statistic: Float[Array, "*batch"]
    pvalue: Float[Array, "*batch"]
    df: Int32[Array, "*batch"]


def likelihood_ratio_test(small: Fit, large: Fit) -> LikelihoodRatio:
    """Test a model against one that contains it, both fitted to the same data without a penalty.

    The statistic is twice the gain in log-likelihood, referred to a chi-square law with as many degrees of freedom
    as `large` has more parameters. If only `large` has a center, it had `m!` chances to fit noise, so the p-value is
    multiplied by `m!` and is an upper bound.

    Example:
        >>> from jaxrank import Rankings
        >>> from jaxrank.models import saturated, uniform
        >>> ballots = Rankings([[0, 1], [1, 0]], weights=[30, 10])
        >>> round(float(likelihood_ratio_test(uniform.fit(ballots), saturated.fit(ballots)).pvalue), 4)
        0.0012
    """
    for option in ("link", "draws", "ties"):
        if len({getattr(fit, option, None) for fit in (small, large)} - {None}) > 1:
            raise ValueError(f"neither model contains the other unless both are fitted with the same {option}=.")
    statistic = 2 * (large.log_likelihood - small.log_likelihood)
    df = jnp.broadcast_to(large.num_params - small.num_params, statistic.shape).astype(jnp.int32)
    rounding = 200 * jnp.finfo(statistic.dtype).eps * (1 + jnp.abs(small.log_likelihood))
    unpenalized = jnp.asarray((getattr(small, "penalty", 0) == 0) & (getattr(large, "penalty", 0) == 0))
    conditions = {
        "both fits must have converged.": small.converged & large.converged,
        "both fits must be to the same data, but their numbers of observations differ.": jnp.isclose(
            small.num_observations, large.num_observations, atol=0
        ),
        "the test needs maximum likelihood, so fit both models without a penalty.": unpenalized,
        "large must have more parameters than small; pass the smaller model first.": df > 0,
        "large fits worse than small, so it does not contain it; compare their aic instead.": statistic > -rounding,
    }
    ok = jnp.stack(jnp.broadcast_arrays(*conditions.values())).all(0)
    report((None, ok.all()), lambda: next(message for message, holds in conditions.items() if not holds.all()))
    statistic = jnp.maximum(statistic, 0)
    log_pvalue = chi2.logsf(statistic, df)
    if hasattr(large.params, "center") and not hasattr(small.params, "center"):
        log_pvalue = jnp.minimum(log_pvalue + math.lgamma(large.params.center.shape[-1] + 1), 0)
    return LikelihoodRatio(*(spoil(x, ok) for x in (statistic, jnp.exp(log_pvalue), df)))
