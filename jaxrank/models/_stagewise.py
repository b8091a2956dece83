"""Models whose log-weight adds one score for each place, so that the subset DP sums over their rankings."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import in_chunks
from jaxrank._core.counting import count_below, is_observed
from jaxrank._core.subsets import MAX_SUBSET_ITEMS, draw_ranks, impossible, log_sum, subset_table
from jaxrank.data import Rankings
from jaxrank.data._pairs import pair_counts
from jaxrank.models._kinds import TOP_K, UNKNOWN, Known, by_kind, keys_of, kinds

MAX_INCOMPLETE_ITEMS = 16
"""For rows with inner ties or missing items, each of which takes a table of its own."""

INCOMPLETE_LIMIT = (
    f"beyond {MAX_INCOMPLETE_ITEMS} items this model takes only full and top-k rankings, as any other row needs "
    "its own sum over 2^m subsets. Plackett-Luce has no such limit."
)


def check_size(num_items: int, model: str, alternative: str) -> None:
    if num_items > MAX_SUBSET_ITEMS:
        raise ValueError(
            f"{model} sums over 2^m subsets and is limited to {MAX_SUBSET_ITEMS} items, but there are {num_items}. "
            f"Use {alternative}."
        )


def within_limit(keys: Array) -> Array:
    """Whether `Terms.log_prob` covers each row."""
    return jnp.ones(keys.shape[:-1], bool) if keys.shape[-1] <= MAX_INCOMPLETE_ITEMS else kinds(keys) <= TOP_K


class Terms(NamedTuple):
    """The log-weight of a ranking, for one set of parameters. Terms may be -inf. Rows are `[n, m]` sort keys."""

    pairs: Array | None = None
    """`[i, j]` is added when item i precedes item j. The diagonal is 0."""

    places: Array | None = None
    """`[i, p]` is added when item i has position p."""

    stages: Array | None = None
    """`[p]` multiplies the pairs whose earlier item has position p."""

    def step(self, members: Array) -> Array:
        size, dtype = self._layout()
        lowest, flags = impossible(dtype), members.astype(dtype)
        place = jnp.minimum(size - members.sum(0), size - 1)
        scores = jnp.zeros_like(flags)
        if self.pairs is not None:
            scores = jnp.matmul(jnp.maximum(self.pairs, lowest), flags, precision="highest")
        if self.stages is not None:
            scores *= jnp.minimum(self.stages, -lowest)[place]
        return scores if self.places is None else scores + self.places[:, place]

    def table(self, ahead: Array | None = None) -> Array:
        """The log of the total weight of each subset's orders in the last places. The last entry is `log Z`."""
        size, dtype = self._layout()
        return subset_table(self.step, size, log_sum, dtype, ahead)

    def sample(self, key: Array, num_draws: int) -> Array:
        fixed = lax.stop_gradient(self)
        return draw_ranks(key, fixed.table(), fixed.step, num_draws)

    def log_prob(self, keys: Array, known: Known = UNKNOWN) -> Array:
        """Right for the rows that are `within_limit`."""
        table = self.table()
        mass = _by_kind(keys, known, lambda: self._log_mass_of_top(keys, table), lambda: self.log_mass(keys))
        return mass - table[-1]

    def log_mass(self, keys: Array) -> Array:
        """The log of the total weight of each row's completions, for rows of any kind."""
        size = keys.shape[1]

        @jax.checkpoint
        def of_chunk(keys: Array) -> Array:
            before = is_observed(keys.T) & (keys.T[:, None] > keys.T)
            return self.table(_as_bits(before.swapaxes(1, 2)))[-1]

        # The gradient's scatters pay for each subset, so rows go as many at a time as memory allows.
        return _or_infinite(in_chunks(of_chunk, size * 2**size, least=64 if size <= 13 else 16)(keys))

    def _log_mass_of_top(self, keys: Array, table: Array) -> Array:
        """The listed items add their terms, and the table has the sum over the orders of the rest."""
        last, place, lowest = _last(keys), count_below(keys), impossible(table.dtype)
        scores = jnp.zeros(keys.shape, table.dtype)
        if self.pairs is not None:
            scores = jnp.where(keys[:, :, None] < keys[:, None], jnp.maximum(self.pairs, lowest), 0).sum(2)
        if self.stages is not None:
            scores *= jnp.minimum(self.stages, -lowest)[place]
        if self.places is not None:
            scores += self.places[jnp.arange(keys.shape[1]), place]
        return _or_infinite(jnp.where(last, 0, scores).sum(1) + table[_as_bits(last)])

    def _layout(self) -> tuple[int, jnp.dtype]:
        matrix = self.places if self.pairs is None else self.pairs
        assert matrix is not None
        return len(matrix), matrix.dtype


def pair_likelihood(data: Rankings, known: Known) -> Callable[[Array], Array]:
    """The log-likelihood of one data set as a function of finite `Terms.pairs`.

    Full and top-k rows enter only through their pair counts and the weight of each set of unlisted items.
    """
    keys, counts, weights = keys_of(data), pair_counts(data), data.weights
    last = _last(keys)
    unlisted = jnp.zeros(2**data.num_items, weights.dtype).at[_as_bits(last)].add(weights * (last.sum(1) > 1))
    unlisted = unlisted.at[-1].add(-weights.sum())

    def of_tops(pairs: Array) -> Array:
        return jnp.sum(counts * pairs) + jnp.sum(unlisted * Terms(pairs).table())

    def of_any(pairs: Array) -> Array:
        return jnp.sum(weights * (Terms(pairs).log_mass(keys) - Terms(pairs).table()[-1]))

    return lambda pairs: _by_kind(keys, known, lambda: of_tops(pairs), lambda: of_any(pairs))


def _by_kind(keys: Array, known: Known, of_tops: Callable[[], Array], of_any: Callable[[], Array]) -> Array:
    return of_tops() if keys.shape[1] > MAX_INCOMPLETE_ITEMS else by_kind(keys, known, TOP_K, of_tops, of_any)


def _last(keys: Array) -> Array:
    return keys == keys.max(1, keepdims=True)


def _as_bits(flags: Array) -> Array:
    return jnp.sum(flags << jnp.arange(flags.shape[-1], dtype=jnp.int32), axis=-1, dtype=jnp.int32)


def _or_infinite(mass: Array) -> Array:
    return jnp.where(mass < impossible(mass.dtype) / 2, -jnp.inf, mass)
