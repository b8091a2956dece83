"""Containers for samples."""

from jaxrank.data._rankings import Rankings

__all__ = ["Rankings"]
