"""Generalized Mallows probabilities and draws."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import lehmer
from jaxrank._core.counting import places
from jaxrank._core.indexing import scatter
from jaxrank._core.inputs import ArrayLike, check_option
from jaxrank.models._kinds import FULL, TIED, TOP_K, Known, by_kind, kinds
from jaxrank.models._stagewise import MAX_INCOMPLETE_ITEMS, Terms
from jaxrank.models._verbs import CENTER, Parameter, Verbs
from jaxrank.models.mallows._kendall import left_in_group, log_psi, log_weight, sample_by_digit
from jaxrank.permutations._group import invert


class Params(NamedTuple):
    center: Int32[Array, "*batch m"]
    concentrations: Float[Array, "*batch m-1"]


def log_prob(
    ranks: ArrayLike,
    center: ArrayLike,
    concentrations: ArrayLike,
    *,
    where: ArrayLike | None = None,
    by: str = "stage",
) -> Float[Array, "*batch"]:
    """The log-probability of a ranking; for an incomplete one, of all its completions together.

    Args:
        ranks: Lower is better, and equal values are ties. With `by="stage"`, inner ties need `m <= 16`.
        center: The most likely ranking, a permutation of `0..m-1`.
        concentrations: `m - 1` numbers from 0 to infinity. Equal ones give `mallows`.
        where: False for items that were not observed, which needs `m <= 16`.
        by: Whether the concentrations belong to the positions, `"stage"`, or to the center's items, `"item"`.

    Example:
        >>> round(float(log_prob([0, 2, 1], [0, 1, 2], [jnp.inf, 0.0])), 4)
        -0.6931
    """
    return form(by).verbs().log_prob(ranks, where, center, concentrations)


def sample(
    key: PRNGKeyArray, center: ArrayLike, concentrations: ArrayLike, *, shape: tuple[int, ...] = (), by: str = "stage"
) -> Int32[Array, "*shape m"]:
    """Draw rank vectors of shape `[*shape, *batch, m]`, exactly."""
    return form(by).verbs().sample(key, shape, center, concentrations)


@dataclasses.dataclass(frozen=True)
class Form:
    """One of the two forms, for one set of parameters and `[n, m]` sort keys."""

    by_stage: bool

    @property
    def closed_up_to(self) -> int:
        """The kind of row up to which the likelihood has a closed form."""
        return TOP_K if self.by_stage else TIED

    @property
    def limit(self) -> str:
        rows = "inner ties or missing items" if self.by_stage else "missing items"
        return (
            f"rows with {rows} need a sum over 2^m subsets, and are limited to {MAX_INCOMPLETE_ITEMS} items. "
            "Plackett-Luce has no such limit."
        )

    def counts(self, keys: Array, center: Array) -> tuple[Array, Array]:
        """Each count with ties broken as the center does, and how many values the ties leave open to it."""
        keys = scatter(keys, jnp.broadcast_to(center, keys.shape))
        place, size = places(keys), keys.shape[1]
        if not self.by_stage:
            return lehmer.encode(place)[:, :-1], left_in_group(keys, place)[:, :-1]
        unplaced, unlisted = jnp.arange(size, 1, -1), jnp.sum(keys == keys.max(1, keepdims=True), 1, keepdims=True)
        return lehmer.encode(invert(place))[:, :-1], jnp.where(unplaced <= unlisted, unplaced, 1)

    def by_subsets(self, keys: Array, center: Array, concentrations: Array) -> Array:
        rates, overtakes = jnp.pad(concentrations, (0, 1)), (center[:, None] > center).astype(concentrations.dtype)
        terms = Terms(-overtakes, stages=rates) if self.by_stage else Terms(log_weight(overtakes, rates[center]))
        return terms.log_mass(keys) - log_normalizers(concentrations).sum()

    def covers(self, keys: Array) -> Array:
        return (keys.shape[1] <= MAX_INCOMPLETE_ITEMS) | (kinds(keys) <= self.closed_up_to)

    def of_rows(self, known: Known, keys: Array, center: Array, concentrations: Array) -> tuple[Array, Array]:
        def closed_form() -> Array:
            counts, open_values = self.counts(keys, center)
            # Count by count, so that the long last group of a top-k list cancels exactly.
            terms = -log_normalizers(concentrations)
            if known[1] > FULL:
                terms = jnp.where(open_values == sizes(len(center)), 0, terms + log_psis(open_values, concentrations))
            return jnp.sum(terms + log_weight(counts.astype(terms.dtype), concentrations), axis=1)

        if len(center) > MAX_INCOMPLETE_ITEMS:
            return closed_form(), self.covers(keys) if known[1] > self.closed_up_to else jnp.ones(len(keys), bool)
        value = by_kind(
            keys, known, self.closed_up_to, closed_form, lambda: self.by_subsets(keys, center, concentrations)
        )
        return value, self.covers(keys)

    def draw(self, key: Array, num_draws: int, center: Array, concentrations: Array) -> Array:
        draws = sample_by_digit(key, jnp.pad(concentrations, (0, 1)), (num_draws, len(center)))
        return (invert(draws) if self.by_stage else draws)[:, center]

    def verbs(self) -> Verbs:
        return Verbs((CENTER, _CONCENTRATIONS), _num_items, self.of_rows, self.draw, self.limit)


def form(by: str) -> Form:
    check_option(by, "by", _FORMS)
    return _FORMS[by]


def sizes(num_items: int) -> Array:
    """How many values each count can take."""
    return jnp.arange(num_items, 1, -1)


def log_psis(sizes: Array, concentrations: Array) -> Array:
    return log_psi(sizes[..., None], concentrations)[..., 0]


def log_normalizers(concentrations: Array) -> Array:
    return log_psis(sizes(len(concentrations) + 1), concentrations)


def _num_items(center: tuple[int, ...], concentrations: tuple[int, ...]) -> int:
    if concentrations[0] != center[0] - 1:
        raise ValueError(f"{center[0]} items take {center[0] - 1} concentrations, but there are {concentrations[0]}.")
    return center[0]


_CONCENTRATIONS = Parameter("concentrations", 1, lambda x: x >= 0, "0 or more")
_FORMS = {"stage": Form(by_stage=True), "item": Form(by_stage=False)}
