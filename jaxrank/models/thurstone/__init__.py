"""Thurstone's (1927) model with independent noise: items are sorted by `score + scale * noise`, largest first."""

from jaxrank.models.thurstone._distribution import Params, log_prob, sample
from jaxrank.models.thurstone._fit import fit

__all__ = ["Params", "fit", "log_prob", "sample"]
