"""Distributions over rankings. Each has the same three verbs: `log_prob`, `sample` and `fit`."""

from jaxrank.models import mallows, plackett_luce

__all__ = ["mallows", "plackett_luce"]
