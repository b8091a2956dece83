"""Mallows' (1957) two-parameter model, which joins Spearman's distance and Kendall's.

`P(ranks)` is proportional to `theta^-spearman(ranks, center) * phi^(-2 kendall(ranks, center))`. Up to 20 items.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core.inputs import ArrayLike
from jaxrank.aggregate._kemeny import cheapest_ranks
from jaxrank.data._pairs import pair_counts
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference import Fit
from jaxrank.models import _stagewise
from jaxrank.models._center_search import CenteredFamily
from jaxrank.models._family import Center, Estimate, fit_family
from jaxrank.models._kinds import known_kind
from jaxrank.models._pair_family import PairFamily, pair_verbs
from jaxrank.models._rows import widened
from jaxrank.models._verbs import CENTER, Parameter

__all__ = ["Params", "fit", "log_prob", "sample"]

_MAX_SWAPPING_ITEMS = 12


class Params(NamedTuple):
    center: Int32[Array, "*batch m"]
    theta: Float[Array, "*batch"]
    phi: Float[Array, "*batch"]


def log_prob(
    ranks: ArrayLike, center: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    Args:
        ranks: Lower is better, and equal values are ties. Inner ties need `m <= 16`.
        center: A permutation of `0..m-1`, the most likely ranking if `theta` and `phi` are at least 1.
        theta, phi: Positive. With `theta = 1` this is `mallows` at concentration `2 log(phi)`, and with
            `phi = 1` its Spearman form at `log(theta)`.
        where: False for items that were not observed, which needs `m <= 16`.

    Example:
        >>> round(float(jnp.exp(log_prob([1, 0], [0, 1], 1.0, 2.0))), 4)
        0.2
    """
    return _VERBS.log_prob(ranks, where, center, theta, phi)


def sample(
    key: PRNGKeyArray, center: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, shape: tuple[int, ...] = ()
) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, exactly."""
    return _VERBS.sample(key, shape, center, theta, phi)


def fit(data: Rankings | ArrayLike, *, penalty: ArrayLike = 0.0) -> Fit[Params]:
    """Estimate the center, `theta` and `phi` from full, top-k, subset or tied rankings.

    Up to 5 items every center is tried. Beyond, the center is a local optimum and the fit's `optimal` is false.
    One of `theta` and `phi` may come out below 1. Two items cannot tell them apart, so `theta` is then 1.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        penalty: Adds `penalty / 2 * (log(theta)² + log(phi)²)` to the summed loss.

    Raises:
        FitError: If the rows are too much alike to bound both parameters.
    """
    data = as_rankings(data)
    size = _num_items((data.num_items,))
    data = widened(data)
    return fit_family(_Family(size, known_kind(data.ranks, data.where)), data, penalty)


def _num_items(center: tuple[int, ...], *_: tuple[int, ...]) -> int:
    _stagewise.check_size(center[0], "mallows_two_parameter", "mallows or generalized_mallows")
    return center[0]


def _pairs(center: Array, log_theta: Array, log_phi: Array) -> Array:
    """A discordant pair adds 1 to Kendall's distance, and twice its gap in the center to Spearman's."""
    gap = center[:, None] - center
    return jnp.where(gap > 0, -2 * (gap.astype(log_theta.dtype) * log_theta + log_phi), 0)


_POSITIVE = [Parameter(name, 0, lambda x: (x > 0) & (x < math.inf), "finite and above 0") for name in ("theta", "phi")]
_VERBS = pair_verbs((CENTER, *_POSITIVE), _num_items, lambda center, *bases: _pairs(center, *map(jnp.log, bases)))


class _Family(CenteredFamily, PairFamily):
    """`x` holds `log(theta)` and `log(phi)`, or as many of the last of them as so few items identify."""

    title = "Two-parameter Mallows"
    may_have_ridge = True
    log_prob = staticmethod(log_prob)
    sample = staticmethod(sample)

    @property
    def _num_fixed(self) -> int:
        return max(0, 3 - self.num_items)

    def params(self, x: Array, center: Center) -> Params:
        return Params(center, *jnp.exp(jnp.pad(x, (self._num_fixed, 0))))

    def pairs(self, x: Array, center: Center) -> Array:
        return _pairs(center, *jnp.pad(x, (self._num_fixed, 0)))

    def statistics(self, ranks: Array, center: Array) -> Array:
        gaps = jnp.where(ranks[:, :, None] < ranks[:, None], jnp.maximum(center[:, None] - center, 0), 0)
        return 2 * jnp.stack([gaps.sum((1, 2)), (gaps > 0).sum((1, 2))], axis=1)[:, self._num_fixed :]

    def start(self, data: Rankings) -> tuple[Array, Array]:
        m, free = self.num_items, slice(self._num_fixed, None)
        uniform = m * (m - 1) / 18 * np.array([[m * (m + 1) ** 2 / 2, (m + 1) ** 2], [(m + 1) ** 2, 2 * m + 5]])
        return jnp.zeros(2, data.weights.dtype)[free], jnp.asarray(uniform[free, free], data.weights.dtype)

    def exists(self, data: Rankings) -> Array:
        return (self.num_items == 1) | jnp.any(pair_counts(data) > 0)

    def why_no_estimate(self, data: Rankings) -> str | None:
        return None if self.exists(data) else "no row ranks one item ahead of another."

    def first_center(self, data: Rankings, penalty: Array) -> tuple[Array, Array]:
        counts = pair_counts(data)
        return jnp.argsort(jnp.argsort(jnp.sum(counts.T - counts, axis=1))).astype(jnp.int32), jnp.array(False)

    @property
    def num_proposals(self) -> int:
        return self.num_items + 1 if self.num_items <= _MAX_SWAPPING_ITEMS else 2

    def propose(self, index: Array, data: Rankings, center: Array, x: Array) -> Array:
        """The closest center by Kendall's distance, the closest by the present blend of both, and then swaps."""

        def closest() -> Array:
            log_theta, log_phi = jnp.where(index == 0, jnp.arange(2), x)
            counts = pair_counts(data)
            lead = jnp.sum(counts - counts.T, axis=1)
            return cheapest_ranks(log_phi * counts.T + log_theta * jnp.maximum(lead - lead[:, None], 0) / 2)

        return lax.cond(index < 2, closest, lambda: CenteredFamily.propose(self, index - 2, data, center, x))

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        """The reversed center with reciprocal parameters is the same model; report the likelier center."""
        found = super().solve(data, penalty, needed)
        flip = self.pairs(found.x, found.center).sum() > 0
        center = jnp.where(flip, self.num_items - 1 - found.center, found.center)
        return found._replace(x=jnp.where(flip, -found.x, found.x), center=center)
