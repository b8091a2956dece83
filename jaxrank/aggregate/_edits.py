"""Descent under Cayley's and Ulam's distances, where one survey of the rows prices every move of every item."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.choice import column_sums
from jaxrank._core.cycles import lowest_on_cycle
from jaxrank.permutations._group import invert

Savings = Callable[[Array], Array]
"""From a position of the center, `[m, n]`: how much nearer each row gets if the item there goes to each position."""


def descend(metric: str, rows: Array, weights: Array, start: Array) -> Array:
    """Swap items under Cayley's distance, and move them under Ulam's, until no such edit lowers the cost."""
    size, survey = len(start), _swaps if metric == "cayley" else _insertions
    index, least = jnp.arange(size, dtype=jnp.int32), 16 * jnp.finfo(weights.dtype).eps * weights.sum()

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, last, _ = state
        savings = survey(rows[:, order])

        def look(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            gains = jnp.matmul(savings((state[0] + 1) % size).astype(weights.dtype), weights, precision="highest")
            return state[0] + 1, jnp.argmax(gains).astype(jnp.int32), gains.max() > least

        first = last, last, jnp.array(False)
        turn, there, found = lax.while_loop(lambda state: ~state[2] & (state[0] < last + size), look, first)
        here = turn % size
        if metric == "cayley":
            source = jnp.where(index == here, there, index)
        else:
            source = index + ((here <= index) & (index < there)) - ((there < index) & (index <= here))
        return jnp.where(found, order[jnp.where(index == there, here, source)], order), here, found

    state = invert(start[None])[0], jnp.int32(0), jnp.array(True)
    return invert(lax.while_loop(lambda state: state[2], improve, state)[0][None])[0]


def _swaps(relative: Array) -> Savings:
    """A swap splits a cycle that holds both items, and otherwise joins two."""
    cycles, index = lowest_on_cycle(relative).T.astype(jnp.int16), jnp.arange(relative.shape[1])[:, None]
    return lambda here: jnp.where((cycles == cycles[here]) & (index != here), jnp.int8(1), jnp.int8(-1))


def _insertions(relative: Array) -> Savings:
    """The longest increasing subsequence avoids the item, or joins lower values before it to higher ones after."""
    values = relative.T.astype(jnp.int16)
    index = jnp.arange(len(values))[:, None]

    def extend(place: Array, lengths: Array) -> Array:
        return jnp.where((index > place) & (both > both[place]), jnp.maximum(lengths, lengths[place] + 1), lengths)

    # The longest subsequences that end at each place; and, in a mirror, those that start there.
    both = jnp.concatenate([values, -values[::-1]], axis=1)
    lengths = lax.fori_loop(0, len(values), extend, jnp.ones_like(both))
    ending, starting = lengths[:, : len(relative)], lengths[::-1, len(relative) :]
    longest = ending.max(0)
    on_longest = ending + starting - 1 == longest

    def savings(here: Array) -> Array:
        needed = on_longest[here] & (column_sums((on_longest & (ending == ending[here])).astype(jnp.int16)) == 1)
        lower = jnp.where(both < jnp.concatenate([values[here], -values[here]]), lengths, 0)
        _, best = lax.scan(lambda best, row: (jnp.maximum(best, row),) * 2, jnp.zeros_like(lower[0]), lower)
        before, after = best[:, : len(relative)], best[::-1, len(relative) :]
        # The item lands behind the present holder of a later position, and ahead of that of an earlier one.
        before = jnp.where(index >= here, before, jnp.pad(before[:-1], ((1, 0), (0, 0))))
        after = jnp.where(index <= here, after, jnp.pad(after[1:], ((0, 1), (0, 0))))
        return jnp.maximum(before + 1 + after - longest, -needed.astype(jnp.int16))

    return savings
