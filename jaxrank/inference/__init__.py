"""The result of a fit, and the solvers behind it."""

from jaxrank.inference._fit import Fit, FitError, Status

__all__ = ["Fit", "FitError", "Status"]
