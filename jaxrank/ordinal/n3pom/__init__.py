"""Fit N³POM in one call, and measure the uncertainty of its effects."""

from jaxrank.ordinal.n3pom._fit import fit
from jaxrank.ordinal.n3pom._uncertainty import VariationTest, bands, bootstrap, variation_test

__all__ = ["VariationTest", "bands", "bootstrap", "fit", "variation_test"]
