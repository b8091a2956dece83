"""Paired comparisons: the models of Bradley and Terry (1952), Thurstone (1927) and Davidson (1970).

The first item's lead is `scores[first] - scores[second] + covariates @ advantage`. It wins, loses and draws in
the ratio `exp(lead / 2) : exp(-lead / 2) : exp(draw)`, or with the probit link, wins with probability `Φ(lead)`.
"""

from jaxrank.models.bradley_terry._distribution import Params, log_prob, sample
from jaxrank.models.bradley_terry._fit import fit

__all__ = ["Params", "fit", "log_prob", "sample"]
