"""The likelihood of a sample under independent noise, as a function of free parameters."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import luce
from jaxrank._core.batching import anywhere
from jaxrank.data import Rankings
from jaxrank.data._pairs import pair_counts
from jaxrank.inference._fit import Status
from jaxrank.models import _graph
from jaxrank.models._family import Estimate, Family, Objective
from jaxrank.models._kinds import keys_of
from jaxrank.models._scores import centered_scores, link_curvature
from jaxrank.models.thurstone._distribution import Params, log_prob, sample
from jaxrank.models.thurstone._groups import Groups, merge_repeats
from jaxrank.models.thurstone._integral import LIMITS, Bounds, log_integral

# About what a short list tells of the score of one of its items.
_INFORMATION = {"normal": 0.7, "gumbel": 0.6, "logistic": 0.28}
_LEAST_EIGENVALUE = 5e-4


@dataclasses.dataclass(frozen=True)
class EqualScales(Family):
    """Case V, if the noise is normal."""

    noise: str
    bounds: Bounds | None
    """None for the Plackett-Luce model, which has a closed form."""

    exists = staticmethod(_graph.is_linked)

    @property
    def title(self) -> str:
        return f"Thurstone ({self.noise} noise)"

    def log_prob(self, ranks: Array, scores: Array, scale: Array, *, where: Array | None = None) -> Array:
        return log_prob(ranks, scores, _by_item(scale, scores), where=where, noise=self.noise)

    def sample(self, key: Array, scores: Array, scale: Array, *, shape: tuple[int, ...] = ()) -> Array:
        return sample(key, scores, _by_item(scale, scores), shape=shape, noise=self.noise)

    def params(self, x: Array, center: None) -> Params:
        return Params(centered_scores(x), jnp.ones((), x.dtype))

    def likelihood(self, data: Rankings, center: None) -> Objective:
        groups = Groups.of(data.ranks, data.where)
        weights, needed = (data.weights, True) if data.items is not None else merge_repeats(groups, data.weights)

        def of(x: Array) -> Array:
            scores, scale = (a if data.items is None or a.ndim == 0 else a[data.items] for a in self.params(x, None))
            if self.bounds is None:
                return jnp.sum(data.weights * luce.log_likelihood(scores, keys_of(data), "exact"))
            rows = needed & self.bounds.admit(groups)
            return jnp.sum(weights * log_integral(self.noise, self.bounds, scores, jnp.atleast_1d(scale), groups, rows))

        return of

    def start(self, data: Rankings) -> tuple[Array, Array]:
        curvature = _INFORMATION[self.noise] * score_curvature(data)
        return jnp.zeros(len(curvature), curvature.dtype), curvature

    def covers(self, data: Rankings) -> Array:
        if self.bounds is None:
            return jnp.array(True)
        return self.bounds.admit(Groups.of(data.ranks, data.where)).all()

    def why_not_covered(self, data: Rankings) -> str:
        return LIMITS

    def why_no_estimate(self, data: Rankings) -> str | None:
        return why_unlinked(data)

    def cells(self, data: Rankings) -> int:
        return data.ranks.shape[-2] * data.ranks.shape[-1] + self.num_items**2


class UnequalScales(EqualScales):
    """`x` holds the scores over the root mean square scale, which stay put if a scale collapses, then log scales."""

    @property
    def title(self) -> str:
        return f"Thurstone ({self.noise} noise, unequal scales)"

    def params(self, x: Array, center: None) -> Params:
        scores, log_scale = (centered_scores(half) for half in jnp.split(x, 2))
        return Params(scores * jnp.sqrt(jnp.mean(jnp.exp(2 * log_scale))), jnp.exp(log_scale))

    def squares(self, x: Array) -> Array:
        return jnp.sum(self.params(x, None).scores ** 2) + jnp.sum(jnp.split(x, 2)[1] ** 2)

    def start(self, data: Rankings) -> tuple[Array, Array]:
        start, curvature = super().start(data)
        return jnp.tile(start, 2), jax.scipy.linalg.block_diag(curvature, score_curvature(data) / 2)

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        found = super().solve(data, penalty, needed)
        scale = self.params(found.x, None).scale
        return without_ridges(found, self.loss(data, penalty, None), penalty, scale.min() < scale.max() / 100)

    def why_no_estimate(self, data: Rankings) -> str | None:
        return why_unlinked(data) or (
            "the data do not determine a positive scale for every item: the likelihood stays level along a ridge, "
            'or rises as a scale goes to 0. Pass penalty=1.0 or scales="equal", or add longer rankings.'
        )


def score_curvature(data: Rankings) -> Array:
    """The Hessian of the mean loss in the free scores, if each list told one unit of each of its items."""
    length = data.ranks.shape[-1] if data.where is None else jnp.maximum(data.where.sum(-1), 1)
    shared = eqx.tree_at(lambda data: data.weights, data, data.weights / length)
    return link_curvature(pair_counts(shared) / data.weights.sum())


def why_unlinked(data: Rankings) -> str | None:
    return None if _graph.is_linked(data) else _graph.why_unlinked(data, takes_penalty=True)


def without_ridges(found: Estimate, loss: Callable[[Array], Array], penalty: Array, collapsed: Array) -> Estimate:
    """Without a penalty, no estimate where the noise has collapsed, or the solver has stopped on a ridge.

    The solver cannot see a ridge. The Hessian comes from differences, which compile faster than second derivatives.
    """

    def is_curved() -> Array:
        identity = jnp.eye(len(found.x), dtype=found.x.dtype)
        step = 4 * float(jnp.finfo(found.x.dtype).eps) ** (1 / 3)
        above, below = jnp.split(lax.map(jax.grad(loss), found.x + step * jnp.concatenate([identity, -identity])), 2)
        hessian = (above - below) / (2 * step)
        unit = lax.rsqrt(jnp.diag(hessian))
        return jnp.isfinite(jnp.linalg.cholesky(hessian * unit * unit[:, None] - _LEAST_EIGENVALUE * identity)).all()

    in_doubt = (penalty == 0) & (found.status == int(Status.CONVERGED))
    ridge = in_doubt & ~lax.cond(anywhere(in_doubt), is_curved, lambda: jnp.array(True))
    return found._replace(status=jnp.where(ridge | collapsed & (penalty == 0), int(Status.NO_ESTIMATE), found.status))


def _by_item(scale: Array, scores: Array) -> Array:
    """In a stack of fits, a common scale has the stack's axes only."""
    return scale if scale.ndim == scores.ndim else scale[..., None]
