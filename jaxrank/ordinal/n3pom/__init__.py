"""Fit N³POM in one call."""

from jaxrank.ordinal.n3pom._fit import fit

__all__ = ["fit"]
