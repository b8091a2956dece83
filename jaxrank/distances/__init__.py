"""Distances between full rankings. The names of the functions are also the `metric=` options."""

from jaxrank.distances._functions import (
    cayley,
    chebyshev,
    euclidean,
    footrule,
    hamming,
    kendall,
    minkowski,
    spearman,
    ulam,
)
from jaxrank.distances._matrix import nearest, pairwise

__all__ = [
    "cayley",
    "chebyshev",
    "euclidean",
    "footrule",
    "hamming",
    "kendall",
    "minkowski",
    "nearest",
    "pairwise",
    "spearman",
    "ulam",
]
