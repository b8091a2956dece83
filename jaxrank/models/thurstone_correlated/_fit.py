"""Maximum likelihood for the means and the covariance of normal utilities."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.inputs import ArrayLike
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference import Fit
from jaxrank.models import _graph
from jaxrank.models._family import Estimate, Family, Objective, fit_family
from jaxrank.models._kinds import UNKNOWN
from jaxrank.models._rows import widened
from jaxrank.models._scores import centered_scores
from jaxrank.models.thurstone._family import score_curvature, why_unlinked, without_ridges
from jaxrank.models.thurstone._groups import Groups, merge_repeats
from jaxrank.models.thurstone_correlated._distribution import NUM_POINTS, Params, as_num_points, log_prob, sample
from jaxrank.models.thurstone_correlated._likelihood import LIMIT, log_likelihood, most_orders, num_orders
from jaxrank.models.thurstone_correlated._orthant import sobol_points

MAX_ITEMS = 8
_LEAST_VARIANCE = 1e-3
_NUM_SQUARINGS = 6

_product = functools.partial(jnp.matmul, precision="highest")


def fit(data: Rankings | ArrayLike, *, penalty: ArrayLike = 0.0, num_points: int = NUM_POINTS) -> Fit[Params]:
    """Estimate scores, centered to mean zero, and a covariance, from full, top-k, subset or tied rankings.

    Rankings show only the covariance of differences, and that only up to scale. Of all the matrices that fit
    equally well, this returns the one whose rows sum to 1 and whose trace is m, as the identity's do.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks, of 2 to 8 items.
        penalty: Adds `penalty / 2 * sum(scores²)` to the summed loss. The sum also takes in the squared,
            centered logs of the eigenvalues of the covariance of contrasts, which shrinks it toward the identity.
        num_points: As in `log_prob`.

    Raises:
        FitError: If some items never lost, never won or were never compared with the rest, or if the data
            do not determine a positive definite covariance.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[3, 1]))
        >>> [round(score, 3) for score in result.params.scores.tolist()]
        [0.477, -0.477]
    """
    data = as_rankings(data)
    if not 2 <= (size := data.num_items) <= MAX_ITEMS:
        raise ValueError(f"thurstone_correlated.fit takes 2 to {MAX_ITEMS} items, not {size}. Use thurstone.fit.")
    data = widened(data)
    family = _Family(size, UNKNOWN, as_num_points(num_points), most_orders(data.ranks, data.where))
    return fit_family(family, data, penalty)


@dataclasses.dataclass(frozen=True)
class _Family(Family):
    """`x` holds the free scores, then the matrix logarithm of the covariance of contrasts, less its trace."""

    num_points: int
    most_orders: int

    title = "Thurstone (correlated)"
    sample = staticmethod(sample)
    exists = staticmethod(_graph.is_linked)

    def log_prob(self, ranks: Array, *params: Array, where: Array | None = None) -> Array:
        return log_prob(ranks, *params, where=where, num_points=self.num_points)

    def params(self, x: Array, center: None) -> Params:
        size = self.num_items
        covariance = jax.vmap(centered_scores)(jax.vmap(centered_scores, 1, 1)(self._contrasts(x)))
        return Params(centered_scores(x[: size - 1]), (covariance + covariance.T) / 2 + 1 / size)

    def _contrasts(self, x: Array) -> Array:
        """The covariance of orthonormal contrasts, whose mean variance is 1."""
        size = self.num_items - 1
        logarithm = jnp.diag(centered_scores(x[size : 2 * size - 1]))
        upper = jnp.zeros_like(logarithm).at[np.triu_indices(size, 1)].set(x[2 * size - 1 :] / math.sqrt(2))
        matrix = _exponential(logarithm + upper + upper.T)
        return matrix * (size / jnp.trace(matrix))

    def likelihood(self, data: Rankings, center: None) -> Objective:
        groups = Groups.of(data.ranks, data.where)
        weights, needed = merge_repeats(groups, data.weights)
        points = sobol_points(self.num_items - 1, self.num_points, 0)

        def of(x: Array) -> Array:
            return jnp.sum(weights * log_likelihood(self.most_orders, points, *self.params(x, None), groups, needed))

        return of

    def start(self, data: Rankings) -> tuple[Array, Array]:
        scores = 0.7 * score_curvature(data)
        shape = jnp.eye(math.comb(self.num_items, 2) - 1, dtype=scores.dtype) * jnp.diag(scores).mean() / 3
        curvature = jax.scipy.linalg.block_diag(scores, shape)
        return jnp.zeros_like(curvature[0]), curvature

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        found = super().solve(data, penalty, needed)
        margin = self._contrasts(found.x) - _LEAST_VARIANCE * jnp.eye(self.num_items - 1, dtype=found.x.dtype)
        collapsed = ~jnp.isfinite(jnp.linalg.cholesky(margin)).all()
        return without_ridges(found, self.loss(data, penalty, None), penalty, collapsed)

    def covers(self, data: Rankings) -> Array:
        return jnp.all(num_orders(Groups.of(data.ranks, data.where)) <= self.most_orders)

    def why_not_covered(self, data: Rankings) -> str:
        return LIMIT

    def why_no_estimate(self, data: Rankings) -> str | None:
        return why_unlinked(data) or (
            "the data do not determine a positive definite covariance: the likelihood stays level along a ridge, "
            "or rises toward a singular matrix. Pass penalty=1.0, use thurstone.fit, or add longer rankings."
        )

    def cells(self, data: Rankings) -> int:
        return data.ranks.shape[-2] * self.num_items**2


def _exponential(matrix: Array) -> Array:
    """By scaling and squaring, with the identity kept apart so that small terms keep their digits."""
    small = matrix / 2**_NUM_SQUARINGS
    excess = lax.fori_loop(0, 12, lambda k, e: (small + _product(small, e)) / (12 - k), jnp.zeros_like(small))
    excess = lax.fori_loop(0, _NUM_SQUARINGS, lambda _, e: 2 * e + _product(e, e), excess)
    return excess + jnp.eye(len(matrix), dtype=matrix.dtype)
