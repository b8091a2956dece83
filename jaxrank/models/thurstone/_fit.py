"""Estimates of Thurstonian scores and scales."""

from jaxrank._core import inputs
from jaxrank._core.inputs import ArrayLike
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference import Fit
from jaxrank.models._family import fit_family
from jaxrank.models._kinds import UNKNOWN
from jaxrank.models.thurstone._distribution import Params
from jaxrank.models.thurstone._family import EqualScales, UnequalScales
from jaxrank.models.thurstone._integral import Bounds
from jaxrank.models.thurstone._mosteller import Mosteller
from jaxrank.models.thurstone._noise import NOISES

MAX_ITEMS = 1000
MAX_UNEQUAL_ITEMS = 100


def fit(
    data: Rankings | ArrayLike,
    *,
    noise: str = "normal",
    penalty: ArrayLike = 0.0,
    scales: str = "equal",
    method: str = "likelihood",
) -> Fit[Params]:
    """Estimate scores, centered to mean zero, from full, top-k, subset or tied rankings.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks, with up to 1,000 items in all.
        noise: As in `log_prob`, whose limits apply to each row.
        penalty: Adds `penalty / 2 * sum(scores²)` to the summed loss, so that an estimate always exists.
            Unequal scales add their squared logs to that sum.
        scales: `"equal"` fixes the scale at 1, which with normal noise is Thurstone's case V. `"unequal"`
            estimates one for each of 3 to 100 items, with geometric mean 1.
        method: `"likelihood"`, or `"mosteller"` for the least-squares fit of case V to the probits of the
            pairs that were compared (Mosteller, 1951). That takes no ties, top-k lists or penalty.

    Raises:
        FitError: If some items never lost, never won or were never compared with the rest; if the data do
            not determine unequal scales; or, for Mosteller's fit, if a pair is always in the same order.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[3, 1]))
        >>> [round(score, 3) for score in result.params.scores.tolist()]
        [0.477, -0.477]
    """
    inputs.check_option(noise, "noise", NOISES)
    inputs.check_option(scales, "scales", ("equal", "unequal"))
    inputs.check_option(method, "method", ("likelihood", "mosteller"))
    data = as_rankings(data)
    size = data.num_items
    if method == "mosteller" and (noise, scales) != ("normal", "equal"):
        raise ValueError('Mosteller\'s fit is for normal noise with equal scales. Use method="likelihood".')
    if size > MAX_ITEMS:
        raise ValueError(f"thurstone.fit takes up to {MAX_ITEMS} items, but there are {size}. Use plackett_luce.fit.")
    if scales == "unequal" and not 3 <= size <= MAX_UNEQUAL_ITEMS:
        raise ValueError(f'unequal scales need 3 to {MAX_UNEQUAL_ITEMS} items, not {size}. Pass scales="equal".')
    bounds = None if (noise, scales) == ("gumbel", "equal") else Bounds.of(data.ranks, data.where)
    family = Mosteller if method == "mosteller" else EqualScales if scales == "equal" else UnequalScales
    if family is Mosteller and bounds is not None:
        bounds = bounds._replace(tie=1)
    return fit_family(family(size, UNKNOWN, noise, bounds), data, penalty)
