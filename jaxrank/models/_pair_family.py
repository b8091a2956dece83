"""What Babington Smith's model and its special cases share: a log-weight with a term for each pair."""

import abc
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxrank.data import Rankings
from jaxrank.models import _stagewise
from jaxrank.models._family import Center, Family, Objective
from jaxrank.models._kinds import Known, keys_of
from jaxrank.models._verbs import Parameter, Verbs


class PairFamily(Family):
    @abc.abstractmethod
    def pairs(self, x: Array, center: Center) -> Array:
        """`[i, j]` is added to the log-weight of the rankings that put i before j."""

    def likelihood(self, data: Rankings, center: Center) -> Objective:
        of_pairs = _stagewise.pair_likelihood(data, self.known)
        return lambda x: of_pairs(self.pairs(x, center))

    def covers(self, data: Rankings) -> Array:
        return (_stagewise.within_limit(keys_of(data)) | (data.weights == 0)).all()

    def why_not_covered(self, data: Rankings) -> str:
        return _stagewise.INCOMPLETE_LIMIT

    def cells(self, data: Rankings) -> int:
        return super().cells(data) + self.num_items * 2**self.num_items


def pair_terms(logits: Array) -> Array:
    """Only the less likely order of a pair costs anything, which keeps the likely rankings' sums small."""
    return jnp.where(jnp.triu(logits <= 0, 1) | jnp.tril(logits < 0, -1), logits, 0)


def pair_verbs(parameters: tuple[Parameter, ...], num_items: Callable[..., int], pairs: Callable[..., Array]) -> Verbs:
    def of_rows(known: Known, keys: Array, *params: Array) -> tuple[Array, Array]:
        return _stagewise.Terms(pairs(*params)).log_prob(keys, known), _stagewise.within_limit(keys)

    def draw(key: Array, num_draws: int, *params: Array) -> Array:
        return _stagewise.Terms(pairs(*params)).sample(key, num_draws)

    return Verbs(parameters, num_items, of_rows, draw, _stagewise.INCOMPLETE_LIMIT)
