"""The result of a fit, the solvers behind it, and what can be said of its uncertainty."""

from jaxrank.inference._bootstrap import bootstrap
from jaxrank.inference._fit import Fit, FitError, Status
from jaxrank.inference._intervals import Interval, difference_intervals, rank_intervals
from jaxrank.inference._likelihood_ratio import LikelihoodRatio, likelihood_ratio_test

__all__ = [
    "Fit",
    "FitError",
    "Interval",
    "LikelihoodRatio",
    "Status",
    "bootstrap",
    "difference_intervals",
    "likelihood_ratio_test",
    "rank_intervals",
]
