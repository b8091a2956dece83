"""The Mallows-Bradley-Terry model (Mallows, 1957): Bradley-Terry contests of all pairs, given that they form no cycle.

`P(ranks)` is proportional to `exp(-sum(scores * ranks))`. It is not the Plackett-Luce model. Up to 20 items.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core.inputs import ArrayLike
from jaxrank.data._pairs import pair_counts
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference import Fit
from jaxrank.models import _graph, _stagewise
from jaxrank.models._family import fit_family
from jaxrank.models._kinds import known_kind
from jaxrank.models._pair_family import PairFamily, pair_terms, pair_verbs
from jaxrank.models._rows import widened
from jaxrank.models._scores import centered_scores, link_curvature
from jaxrank.models._verbs import SCORES

__all__ = ["Params", "fit", "log_prob", "sample"]


class Params(NamedTuple):
    scores: Float[Array, "*batch m"]


def log_prob(ranks: ArrayLike, scores: ArrayLike, *, where: ArrayLike | None = None) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    Args:
        ranks: Lower is better, and equal values are ties. Inner ties need `m <= 16`.
        scores: Higher is better.
        where: False for items that were not observed, which needs `m <= 16`.

    Example:
        >>> round(float(log_prob([0, 1], [1.0, 0.0])), 4)
        -0.3133
    """
    return _VERBS.log_prob(ranks, where, scores)


def sample(key: PRNGKeyArray, scores: ArrayLike, *, shape: tuple[int, ...] = ()) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, exactly."""
    return _VERBS.sample(key, shape, scores)


def fit(data: Rankings | ArrayLike, *, penalty: ArrayLike = 0.0) -> Fit[Params]:
    """Estimate scores, centered to mean zero, from full, top-k, subset or tied rankings.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        penalty: Adds `penalty / 2 * sum(scores²)` to the summed loss, so that an estimate always exists.

    Raises:
        FitError: If some items never lost, never won or were never compared with the rest.
    """
    data = as_rankings(data)
    size = _num_items((data.num_items,))
    data = widened(data)
    return fit_family(_Family(size, known_kind(data.ranks, data.where)), data, penalty)


def _num_items(scores: tuple[int, ...]) -> int:
    _stagewise.check_size(scores[0], "mallows_bradley_terry", "plackett_luce")
    return scores[0]


def _pairs(scores: Array) -> Array:
    return pair_terms(scores[:, None] - scores)


_VERBS = pair_verbs((SCORES,), _num_items, _pairs)


class _Family(PairFamily):
    title = "Mallows-Bradley-Terry"
    log_prob = staticmethod(log_prob)
    sample = staticmethod(sample)
    exists = staticmethod(_graph.is_linked)

    def params(self, x: Array, center: None) -> Params:
        return Params(centered_scores(x))

    def pairs(self, x: Array, center: None) -> Array:
        return _pairs(centered_scores(x))

    def start(self, data: Rankings) -> tuple[Array, Array]:
        # The ranks of uniform rankings have this covariance.
        shares = pair_counts(data) / data.weights.sum()
        return jnp.zeros_like(shares[1:, 0]), link_curvature(shares * (self.num_items + 1) / 12)

    def why_no_estimate(self, data: Rankings) -> str | None:
        return None if _graph.is_linked(data) else _graph.why_unlinked(data, takes_penalty=True)
