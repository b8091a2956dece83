"""Containers for samples."""

from jaxrank.data._rankings import Rankings, as_rankings

__all__ = ["Rankings", "as_rankings"]
