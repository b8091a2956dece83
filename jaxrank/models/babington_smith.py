"""Babington Smith's (1950) model: every pair is decided on its own, given that the outcomes form no cycle.

Item i beats item j with probability `sigmoid(logits[i, j])` before that condition. Up to 20 items.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core.inputs import ArrayLike
from jaxrank.data._pairs import pair_counts
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference import Fit
from jaxrank.models import _stagewise
from jaxrank.models._family import Center, fit_family, least_share, reweighted
from jaxrank.models._kinds import known_kind
from jaxrank.models._pair_family import PairFamily, pair_terms, pair_verbs
from jaxrank.models._rows import widened
from jaxrank.models._verbs import Parameter

__all__ = ["Params", "fit", "log_prob", "sample"]


class Params(NamedTuple):
    logits: Float[Array, "*batch m m"]


def log_prob(ranks: ArrayLike, logits: ArrayLike, *, where: ArrayLike | None = None) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    Args:
        ranks: Lower is better, and equal values are ties. Inner ties need `m <= 16`.
        logits: `[m, m]`, with `logits[j, i] == -logits[i, j]`.
        where: False for items that were not observed, which needs `m <= 16`.

    Example:
        >>> round(float(log_prob([0, 1], [[0.0, 1.0], [-1.0, 0.0]])), 4)
        -0.3133
    """
    return _VERBS.log_prob(ranks, where, logits)


def sample(key: PRNGKeyArray, logits: ArrayLike, *, shape: tuple[int, ...] = ()) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, exactly."""
    return _VERBS.sample(key, shape, logits)


def fit(data: Rankings | ArrayLike, *, penalty: ArrayLike = 0.0) -> Fit[Params]:
    """Estimate the `m (m - 1) / 2` logits from full, top-k, subset or tied rankings.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        penalty: Adds `penalty / 2` times the squared logit of each pair to the summed loss.

    Raises:
        FitError: If there are too few rows to bound every logit, as when some pair always has the same order,
            or the rows are too short to tell the logits apart, as winners alone are.
    """
    data = as_rankings(data)
    size = _num_items((data.num_items, data.num_items))
    data = widened(data)
    return fit_family(_Family(size, known_kind(data.ranks, data.where)), data, penalty)


def _num_items(logits: tuple[int, ...]) -> int:
    if logits[0] != logits[1]:
        raise ValueError(f"logits must be square, but its last axes have shape {logits}.")
    _stagewise.check_size(logits[0], "babington_smith", "plackett_luce or mallows")
    return logits[0]


def _antisymmetric(logits: Array) -> Array:
    return abs(logits + logits.swapaxes(-1, -2)) < 1e-5 + 1e-5 * abs(logits)


_LOGITS = Parameter("logits", 2, _antisymmetric, "finite and antisymmetric, with logits[j, i] == -logits[i, j]")
# Both halves count, so that a gradient step keeps the logits antisymmetric.
_VERBS = pair_verbs((_LOGITS,), _num_items, lambda logits: pair_terms((logits - logits.T) / 2))


class _Family(PairFamily):
    title = "Babington Smith"
    may_have_ridge = True
    log_prob = staticmethod(log_prob)
    sample = staticmethod(sample)

    def params(self, x: Array, center: Center) -> Params:
        upper = jnp.zeros((self.num_items,) * 2, x.dtype).at[np.triu_indices(self.num_items, 1)].add(x)
        return Params(upper - upper.T)

    def pairs(self, x: Array, center: Center) -> Array:
        return pair_terms(self.params(x, center).logits)

    def start(self, data: Rankings) -> tuple[Array, Array]:
        """The pairs' covariance under uniform rankings, scaled to each pair's own variance."""
        first, second = np.triu_indices(self.num_items, 1)
        shares = pair_counts(data) / data.weights.sum()
        # The solver would take a guess far below one row's share for a level likelihood.
        shares += 1e-5 + least_share(data) / 100
        won, lost = shares[first, second], shares[second, first]
        incidence = np.eye(self.num_items)[first] - np.eye(self.num_items)[second]
        correlation = jnp.asarray((np.eye(len(first)) + incidence @ incidence.T) / 3, shares.dtype)
        deviation = jnp.sqrt(won * lost / (won + lost))
        return jnp.zeros_like(won), correlation * jnp.outer(deviation, deviation)

    def exists(self, data: Rankings) -> Array:
        return ~_one_sided(data).any()

    def why_no_estimate(self, data: Rankings) -> str | None:
        if not len(pairs := np.argwhere((pair_counts(data) == 0) & ~np.eye(self.num_items, dtype=bool))):
            return None
        ahead, behind = (data.label(int(item)) for item in pairs[0])
        return f"no ranking puts {ahead} ahead of {behind}. Pass penalty=1.0 to shrink the logits."


def _one_sided(data: Rankings) -> Array:
    """Whether i is never ahead of j, though every row orders the two. Other rows leave the matter to the solver."""
    counts = pair_counts(reweighted(data, jnp.sign(data.weights)))
    return (counts == 0) & (jnp.sum(data.weights > 0) == counts.T)
