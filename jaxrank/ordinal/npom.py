"""Fit the non-proportional and partial proportional odds models (Peterson and Harrell, 1990)."""

from collections.abc import Iterable

from jaxrank._core.inputs import ArrayLike
from jaxrank.inference._fit import Fit
from jaxrank.ordinal._cumulative._data import Request
from jaxrank.ordinal._cumulative._fit import fit_levels
from jaxrank.ordinal._levels import NPOM

__all__ = ["fit"]


def fit(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    link: str = "logit",
    num_levels: int | None = None,
    names: Iterable[object] | None = None,
    varying: Iterable[int | str] | None = None,
    penalty: ArrayLike = 0.0,
) -> Fit[NPOM]:
    """Fit `P(Y <= k | x) = F(thresholds[k] - x @ coefficients[k])` by maximum likelihood.

    As in R's `clm`, only the level that a row has must have a positive probability, so the curves can cross at
    some of the rows. The result's `num_crossed` counts those, and the model refuses to predict there.

    Args:
        x, y, weights, link, num_levels, names: As in `pom.fit`.
        varying: The columns whose effects differ between thresholds, by index or name; by default, all.
        penalty: Adds `penalty / 2 * sum(diff(coefficients * sd(x), axis=0)²)` to the summed loss, which pulls the fit
            toward proportional odds. AIC and BIC then count the effective number of parameters.

    Raises:
        FitError: As `pom.fit` does, and if a varying column separates two adjacent levels and there is no penalty.

    Example:
        >>> x, y = [[0]] * 3 + [[1]] * 3, [0, 1, 2] * 2
        >>> [round(s, 3) for s in fit(x, y, weights=[2, 6, 2, 4, 2, 4]).params.coefficients[:, 0].tolist()]
        [-0.981, 0.981]
    """
    return fit_levels(Request.of(x, y, weights, link, num_levels, names).with_varying(varying), penalty)
