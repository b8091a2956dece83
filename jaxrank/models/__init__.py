"""Distributions over rankings. Each has the same three verbs: `log_prob`, `sample` and `fit`."""

lazy from jaxrank.models import (
    babington_smith,
    bradley_terry,
    generalized_mallows,
    mallows,
    mallows_bradley_terry,
    mallows_two_parameter,
    plackett_luce,
    saturated,
    thurstone,
    thurstone_correlated,
    uniform,
)

__all__ = [
    "babington_smith",
    "bradley_terry",
    "generalized_mallows",
    "mallows",
    "mallows_bradley_terry",
    "mallows_two_parameter",
    "plackett_luce",
    "saturated",
    "thurstone",
    "thurstone_correlated",
    "uniform",
]
