"""Mosteller's (1951) least-squares fit of case V to the probits of pair frequencies."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank.data import Rankings
from jaxrank.data._pairs import pair_counts
from jaxrank.inference._fit import status_of
from jaxrank.models import _graph
from jaxrank.models._family import Estimate, Objective
from jaxrank.models._kinds import keys_of
from jaxrank.models._scores import centered_scores, link_curvature
from jaxrank.models.thurstone._family import EqualScales
from jaxrank.models.thurstone._groups import Groups

_REMEDY = 'Use method="likelihood"'


class Mosteller(EqualScales):
    title = "Thurstone (normal noise, Mosteller's least squares)"

    def loss(self, data: Rankings, penalty: Array, center: None) -> Objective:
        total, _, gaps = _pair_table(data)

        def squares(x: Array) -> Array:
            scores = centered_scores(x)
            return jnp.sum(jnp.where(total > 0, scores[:, None] - scores - gaps, 0) ** 2) / 4

        return squares

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        inverse, gradient = _inverse_laplacian(data), jax.grad(self.loss(data, penalty, None))
        # The loss is quadratic. Later steps only remove the rounding of the first.
        x = lax.fori_loop(0, 3, lambda _, x: x - jnp.sum(inverse * gradient(x), 1), jnp.zeros_like(inverse.sum(0)))
        return Estimate(x, self.likelihood(data, None)(x), status_of(penalty == 0), jnp.int32(1))

    def covariance(self, data: Rankings, penalty: Array, center: None, x: Array) -> Array:
        """The sandwich over whole rankings, since the pairs within one are not independent."""
        total, share, gaps = _pair_table(data)
        keys, size = keys_of(data), self.num_items
        ids = jnp.broadcast_to(jnp.arange(size), keys.shape) if data.items is None else data.items
        observed = jnp.ones(keys.shape, bool) if data.where is None else data.where
        leverage = jnp.where(
            total > 0, 2 * math.sqrt(math.pi) * jnp.exp(gaps**2 / 4) / jnp.where(total > 0, total, 1), 0
        )

        def add_rival(pull: Array, rival: tuple[Array, ...]) -> tuple[Array, None]:
            key, item, seen = (column[:, None] for column in rival)
            return pull + (seen & observed) * leverage[ids, item] * ((keys < key) - share[ids, item]), None

        def add_products(spread: Array, column: tuple[Array, ...]) -> tuple[Array, None]:
            return spread.at[column[0][:, None], ids].add((data.weights * column[1])[:, None] * pull), None

        pull, _ = lax.scan(add_rival, jnp.zeros(keys.shape, x.dtype), (keys.T, ids.T, observed.T))
        if data.items is None:
            spread = jnp.matmul(pull.T * data.weights, pull, precision="highest")
        else:
            spread, _ = lax.scan(add_products, jnp.zeros_like(total), (ids.T, pull.T))
        bread = jax.vmap(centered_scores)(_inverse_laplacian(data))
        return jnp.linalg.multi_dot([bread, spread, bread.T], precision="highest")

    def covers(self, data: Rankings) -> Array:
        return super().covers(data) & ~_has_ties(data)

    def why_not_covered(self, data: Rankings) -> str:
        if _has_ties(data):
            return f"Mosteller's fit takes no ties or top-k lists, whose pair frequencies are biased. {_REMEDY}."
        if super().covers(data):
            return f"Mosteller's fit takes no penalty. {_REMEDY}."
        return super().why_not_covered(data)

    def exists(self, data: Rankings) -> Array:  # type: ignore[override]
        return _graph.is_linked(data) & ~_unanimous(data).any()

    def why_no_estimate(self, data: Rankings) -> str | None:
        if len(pairs := np.argwhere(np.asarray(_unanimous(data)))) == 0:
            return _graph.why_unlinked(data)
        winner, loser = (data.label(item) for item in pairs[0].tolist())
        return f"{winner} is ahead of {loser} in every ranking of both, so their probit is infinite. {_REMEDY}."


def _pair_table(data: Rankings) -> tuple[Array, Array, Array]:
    """For each pair: its weight, the share that the first item won, and the gap in scores that gives that share."""
    wins = pair_counts(data)
    total = wins + wins.T
    share = jnp.where(total > 0, wins, 1) / jnp.where(total > 0, total, 2)
    # The smaller share is not rounded toward 1.
    probit = jax.scipy.special.ndtri(share)
    return total, share, math.sqrt(2) * jnp.where(share <= 0.5, probit, -probit.T)


def _inverse_laplacian(data: Rankings) -> Array:
    compared = (_pair_table(data)[0] > 0).astype(data.weights.dtype)
    return jnp.linalg.inv(link_curvature(compared / 2))


def _unanimous(data: Rankings) -> Array:
    wins = pair_counts(data)
    return (wins > 0) & (wins.T == 0)


def _has_ties(data: Rankings) -> Array:
    groups = Groups.of(data.ranks, data.where)
    return jnp.any((groups.size.max(-1) > 1) | (groups.observed.sum(-1) > groups.depth + 1))
