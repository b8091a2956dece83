"""The Mallows model (Mallows, 1957): `P(ranks) = exp(-concentration * distance(ranks, center)) / Z`."""

from jaxrank.models.mallows._approximate import NormalizerEstimate, estimate_log_normalizer, sample_mcmc
from jaxrank.models.mallows._distribution import Params, log_normalizer, log_prob, sample
from jaxrank.models.mallows._fit import fit

__all__ = [
    "NormalizerEstimate",
    "Params",
    "estimate_log_normalizer",
    "fit",
    "log_normalizer",
    "log_prob",
    "sample",
    "sample_mcmc",
]
