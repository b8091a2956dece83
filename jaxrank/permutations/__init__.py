"""The symmetric group, and conversions between rank vectors, order vectors and scores."""

from jaxrank.permutations._conversions import order_from_ranks, ranks_from_order, ranks_from_scores
from jaxrank.permutations._group import all_rankings, compose, identity, inverse, is_permutation, reverse
from jaxrank.permutations._lehmer import from_lehmer_code, lehmer_code

__all__ = [
    "all_rankings",
    "compose",
    "from_lehmer_code",
    "identity",
    "inverse",
    "is_permutation",
    "lehmer_code",
    "order_from_ranks",
    "ranks_from_order",
    "ranks_from_scores",
    "reverse",
]
