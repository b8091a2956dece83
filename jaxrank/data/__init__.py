"""Containers for samples."""

from jaxrank.data._comparisons import Comparisons
from jaxrank.data._rankings import Rankings

__all__ = ["Comparisons", "Rankings"]
