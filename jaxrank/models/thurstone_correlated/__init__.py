"""Thurstone's (1927) general model: items are sorted by jointly normal utilities, largest first."""

from jaxrank.models.thurstone_correlated._distribution import Params, log_prob, log_prob_error, sample
from jaxrank.models.thurstone_correlated._fit import fit

__all__ = ["Params", "fit", "log_prob", "log_prob_error", "sample"]
