"""The Plackett-Luce model (Luce, 1959; Plackett, 1975).

Places are filled best first, each by a draw among the remaining items in proportion to `exp(score)`.
"""

from jaxrank.models.plackett_luce._distribution import Params, log_prob, sample
from jaxrank.models.plackett_luce._fit import fit

__all__ = ["Params", "fit", "log_prob", "sample"]
