"""The generalized Mallows model (Fligner and Verducci, 1986, 1988): Kendall's distance, weighted part by part.

The distance is a sum of `m - 1` independent counts, and each has its own concentration. With `by="stage"`, count
`p` is how many of the items still unplaced the center prefers to the one put at position `p`. With `by="item"`,
count `j` is how many items overtake the center's `j`-th.
"""

from jaxrank.models.generalized_mallows._distribution import Params, log_prob, sample
from jaxrank.models.generalized_mallows._fit import fit

__all__ = ["Params", "fit", "log_prob", "sample"]
