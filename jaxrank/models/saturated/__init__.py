"""The saturated model, which gives each of the `m!` rankings its own probability. Up to 8 items.

The probabilities are `softmax(logits)`, in the order of `permutations.all_rankings`.
"""

from jaxrank.models.saturated._distribution import Params, log_prob, sample
from jaxrank.models.saturated._fit import fit

__all__ = ["Params", "fit", "log_prob", "sample"]
