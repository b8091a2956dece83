"""Ordinal regression, in which `logit P(Y <= y | x)` is linear in the covariates."""

from jaxrank.ordinal import n3pom, npom, pom
from jaxrank.ordinal._censored import Censored
from jaxrank.ordinal._levels import NPOM, POM
from jaxrank.ordinal._model import N3POM
from jaxrank.ordinal._mps import mps
from jaxrank.ordinal._train import train

__all__ = ["N3POM", "NPOM", "POM", "Censored", "mps", "n3pom", "npom", "pom", "train"]
