"""The length of the longest increasing subsequence of permutations, by patience sorting."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.indexing import row_starts, take

_SEARCH_ABOVE = 900
_CHUNK = 32


def longest_increasing(x: Array) -> Array:
    """For each row of `[n, m]`. Rows go innermost, so that every step is a vector operation."""
    return _by_search(x.T.astype(jnp.int32)) if x.shape[1] > _SEARCH_ABOVE else _by_bit_set(x.T)


def _by_bit_set(values: Array) -> Array:
    """The piles' tops are the zero bits of a long integer, and one addition deals a card (Hyyrö, 2004)."""
    size = len(values)

    def deal(word: Array, card: tuple[Array, Array]) -> tuple[Array, Array]:
        position, carry = card
        bit = jnp.uint32(1) << position.astype(jnp.uint32)
        total = word + (word & bit) + carry
        return total | (word & ~bit), (total < word) | ((total == word) & carry)

    def one_word(carries: Array, lowest: Array) -> tuple[Array, Array]:
        full = ~jnp.zeros_like(values[0], jnp.uint32)
        word, carries = lax.scan(deal, full, (values - lowest, carries), unroll=size <= 32)
        return carries, lax.population_count(~word)

    lowest = jnp.arange(0, size, 32, dtype=values.dtype)
    _, piles = lax.scan(one_word, jnp.zeros_like(values, bool), lowest)
    return piles.sum(0).astype(jnp.int32)


def _by_search(values: Array) -> Array:
    """Find the piles of a chunk of cards by binary search, then settle the chunk within itself."""
    size, num_rows = values.shape
    starts = row_starts(num_rows, size + 1)
    index = jnp.arange(_CHUNK)[:, None]

    def deal(tops: Array, cards: Array) -> tuple[Array, None]:
        def search(level: Array, pile: Array) -> Array:
            further = jnp.minimum(pile + (1 << (size.bit_length() - 1) >> level).astype(jnp.int32), size)
            return jnp.where(take(tops, starts + further - 1) < cards, further, pile)

        def settle(i: Array, pile: Array) -> Array:
            return jnp.where((index > i) & (cards > cards[i]), jnp.maximum(pile, pile[i] + 1), pile)

        pile = lax.fori_loop(0, size.bit_length(), search, jnp.zeros_like(cards))
        pile = lax.fori_loop(0, _CHUNK - 1, settle, pile)
        return tops.at[(starts + jnp.minimum(pile, size)).ravel()].min(cards.ravel()), None

    # A padding card equals the top of an empty pile, so it opens none.
    cards = jnp.pad(values, ((0, -size % _CHUNK), (0, 0)), constant_values=size)
    empty = jnp.full_like(values, size, shape=num_rows * (size + 1))
    tops, _ = lax.scan(deal, empty, cards.reshape(len(cards) // _CHUNK, _CHUNK, num_rows))
    return jnp.sum(tops.reshape(num_rows, size + 1) < size, axis=1, dtype=jnp.int32)
