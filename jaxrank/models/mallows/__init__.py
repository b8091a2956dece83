"""The Mallows model (Mallows, 1957): `P(ranks) = exp(-concentration * distance(ranks, center)) / Z`."""

from jaxrank.models.mallows._distribution import Params, log_normalizer, log_prob, sample
from jaxrank.models.mallows._fit import fit

__all__ = ["Params", "fit", "log_normalizer", "log_prob", "sample"]
