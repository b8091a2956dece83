"""Ranked and ordinal data in JAX."""

from jaxrank.data import Comparisons, Rankings
from jaxrank.inference import Fit, FitError
from jaxrank.permutations import order_from_ranks, ranks_from_order, ranks_from_scores
lazy from jaxrank import aggregate, distances, inference, losses, models, ordinal, permutations

__all__ = [
    "Comparisons",
    "Fit",
    "FitError",
    "Rankings",
    "aggregate",
    "distances",
    "inference",
    "losses",
    "models",
    "order_from_ranks",
    "ordinal",
    "permutations",
    "ranks_from_order",
    "ranks_from_scores",
]
