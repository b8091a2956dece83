"""Ranking losses. Each takes `(scores, labels, *, where, weights, reduce_fn)`, as those of Rax do."""

from jaxrank.losses._listmle import listmle

__all__ = ["listmle"]
