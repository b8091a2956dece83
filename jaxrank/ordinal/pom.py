"""Fit the proportional odds model (McCullagh, 1980), and test its assumption."""

from collections.abc import Iterable

from jaxrank._core.inputs import ArrayLike
from jaxrank.inference._fit import Fit
from jaxrank.ordinal._cumulative._data import Request
from jaxrank.ordinal._cumulative._fit import fit_levels
from jaxrank.ordinal._cumulative._score_test import ProportionalOddsTest, proportional_odds_test
from jaxrank.ordinal._levels import POM

__all__ = ["ProportionalOddsTest", "fit", "proportional_odds_test"]


def fit(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    link: str = "logit",
    num_levels: int | None = None,
    names: Iterable[object] | None = None,
) -> Fit[POM]:
    """Fit `P(Y <= k | x) = F(thresholds[k] - x @ coefficients)` by maximum likelihood.

    A level without rows keeps its place, with probability 0. Estimates have derivatives in `weights` and `x`.

    Args:
        x: `[n, d]` covariates, without a column of ones. `d` may be 0.
        y: `[n]` levels, `0..J-1`.
        weights: Counts of the rows. A row of weight 0 may hold anything.
        link: `"logit"`, `"probit"`, `"cloglog"` or `"loglog"`.
        num_levels: `J`, which is needed if `y` is traced or an end level has no rows.
        names: Of the columns, for messages and the summary. A data frame's own are the default.

    Raises:
        FitError: If columns separate the levels, or a column is constant or a linear function of others. Under
            tracing, the estimates are NaN and `status` is `Status.NO_ESTIMATE`.

    Example:
        >>> result = fit([[0], [0], [1], [1]], [0, 1, 0, 1], weights=[30, 10, 10, 30])
        >>> round(float(result.params.coefficients[0]), 3), round(float(result.standard_errors.coefficients[0]), 3)
        (2.197, 0.516)
    """
    return fit_levels(Request.of(x, y, weights, link, num_levels, names))
