"""Find the parameters that maximize the penalized likelihood of comparisons, and its curvature there.

The solver's vector holds the scores, the coefficients of a `Basis` of the covariates, and last Davidson's `draw`
if the rows count draws.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import in_chunks, stacked
from jaxrank._core.checks import valid_amounts
from jaxrank._core.indexing import take
from jaxrank._core.sums import Tally, add_amounts_at
from jaxrank.data import Comparisons
from jaxrank.inference._covariance import coefficient_root, score_covariance
from jaxrank.inference._estimate import Estimate, Inputs, as_tangent, move, solve
from jaxrank.inference._newton import Local, centered
from jaxrank.models._graph import pairs_connected
from jaxrank.models.bradley_terry._links import Outcomes, Terms, terms


class Pairs(NamedTuple):
    """Rows of two items, each with a count of every outcome."""

    first: Array
    second: Array
    counts: Outcomes
    columns: Array | None
    """The covariates in their basis, `[d, rows]`."""

    @classmethod
    def of(cls, data: Comparisons, columns: Array | None, davidson: bool) -> Pairs:
        """From one data set. Without `davidson`, a draw is half a win and half a loss."""
        size, first, second = data.num_items, data.first, data.second
        if columns is None and 1 < size**2 <= len(first):
            # One row for each pair of items then says everything.
            cells = ((2 * data.outcome).astype(jnp.int32) * size + first) * size + second
            table = add_amounts_at(cells, data.weights, 3 * size**2).reshape(3, size, size)
            table += table[::-1].swapaxes(1, 2)
            distance, first = jnp.divmod(jnp.arange(size * (size - 1) // 2, dtype=jnp.int32), size)
            second = (first + distance + 1) % size
            losses, draws, wins = (take(counts, first * size + second) for counts in table)
        else:
            losses, draws, wins = (jnp.where(data.outcome == x, data.weights, 0) for x in (0, 0.5, 1))
        counts = Outcomes(wins, losses, draws) if davidson else Outcomes(wins + draws / 2, losses + draws / 2)
        return cls(first, second, counts, columns)

    def has_draws(self) -> Array:
        if self.counts.draw is None:
            return jnp.zeros(self.first.shape[:-1], bool)
        return self.counts.draw.max(-1) > 0

    @property
    def num_coefficients(self) -> int:
        return (0 if self.columns is None else self.columns.shape[-2]) + (self.counts.draw is not None)


class _Loss:
    """Minus the penalized log-likelihood of a stack of data sets."""

    def __init__(self, link: str, size: int, pairs: Pairs, *, expected: bool = False, limit: bool = False) -> None:
        self.link, self.size, self.expected, self.limit = link, size, expected, limit
        self.shape, self.drawn = pairs.first.shape, pairs.has_draws()[:, None]
        self.sides = [Tally.of(ids.ravel(), len(ids), size, row_axis=0) for ids in (pairs.first, pairs.second)]

    def lead(self, columns: Array | None, x: Array) -> Array:
        first, second = (side.look_up(x[:, : self.size]).reshape(self.shape) for side in self.sides)
        if columns is None:
            return first - second
        return (
            first
            - second
            + jnp.einsum("sd,sdn->sn", x[:, self.size :][:, : columns.shape[1]], columns, precision="highest")
        )

    def terms(self, counts: Outcomes, columns: Array | None, x: Array) -> Terms:
        draw = None if counts.draw is None else jnp.where(self.drawn, x[:, -1:], -jnp.inf)
        lead = self.lead(columns, x)
        row = terms(self.link, lead, draw, counts, expected=self.expected)
        if self.limit and counts.draw is not None:
            return row._replace(
                slope=row.slope + ~self.drawn * _first_draw(lead, counts.win + counts.loss, counts.draw)
            )
        return row

    def rough_scores(self, counts: Outcomes, penalty: Array) -> Array:
        """The log-odds of each item's record, kept finite. Starting there saves two Newton steps in seven."""
        first, second = self.sides
        margin, games = counts.win - counts.loss, functools.reduce(jnp.add, jax.tree.leaves(counts))
        games = first.total(games) + second.total(games) + 4 * penalty
        share = jnp.nan_to_num((first.total(margin) - second.total(margin)) / games, posinf=0, neginf=0)
        return centered(jnp.arctanh(0.98 * share)) * (2 if self.link == "logit" else 1.2)

    def __call__(self, inputs: Inputs, x: Array) -> Local:
        counts, penalty, columns = inputs
        row, scores = self.terms(counts, columns, x), centered(x[:, : self.size])
        # A data set without draws keeps a placeholder for `draw`, which nothing moves.
        draw_slope = None if row.draw is None else self.drawn * _total(row.draw.slope)
        draw_curvature = None if row.draw is None else _total(row.draw.curvature) + ~self.drawn

        def collect(
            of_leads: Array, sign: int, design: Array | None, of_penalty: Array, of_draw: Array | None
        ) -> Array:
            """From rows to parameters."""
            first, second = (side.total(of_leads) for side in self.sides)
            parts = [first + sign * second + of_penalty]
            parts += [] if design is None else [jnp.sum(design * of_leads[:, None], axis=-1)]
            return jnp.hstack(parts if of_draw is None else [*parts, of_draw])

        def hessian_times(v: Array) -> Array:
            change = self.lead(columns, v)
            of_leads, of_draw = row.curvature * change, None
            if row.draw is not None and draw_curvature is not None:
                of_leads += row.draw.with_lead * v[:, -1:]
                of_draw = _total(row.draw.with_lead * change) + v[:, -1:] * draw_curvature
            return collect(of_leads, -1, columns, penalty * centered(v[:, : self.size]), of_draw)

        def gross() -> Array:
            of_draw = None if row.draw is None else _total(jnp.abs(row.draw.slope) + row.draw.curvature)
            return collect(jnp.abs(row.slope) + row.curvature, 1, jax.tree.map(jnp.abs, columns), penalty, of_draw)

        return Local(
            _total(row.value) + penalty / 2 * jnp.sum(scores**2, axis=1, keepdims=True),
            collect(row.slope, -1, columns, penalty * scores, draw_slope),
            collect(row.curvature, 1, jax.tree.map(jnp.square, columns), penalty, draw_curvature),
            hessian_times,
            gross,
            self.size,
        )


def _first_draw(lead: Array, decided: Array, draws: Array) -> Array:
    """What ν adds to the slopes as it leaves 0 with the first draws. Only its derivative in their weights is not 0."""
    gap = jnp.abs(lead)
    share = decided * jnp.exp(-gap / 2) / (1 + jnp.exp(-gap))
    return -_total(draws) * share / jnp.maximum(_total(share), jnp.finfo(gap.dtype).tiny) * jnp.tanh(lead / 2) / 2


def _total(values: Array) -> Array:
    return jnp.sum(values, axis=-1)[:, None]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def estimate(link: str, size: int, pairs: Pairs, penalty: Array, usable: Array, independent: Array) -> Estimate:
    """Fit a stack of data sets, given whether their weights are `usable` and their covariates `independent`."""

    def solve_all(pairs: Pairs, penalty: Array, usable: Array, independent: Array) -> Estimate:
        wins, losses, draws = pairs.counts
        valid, drawn = usable & valid_amounts(penalty), pairs.has_draws()
        ahead, behind = (x > 0 if draws is None else x + draws > 0 for x in (wins, losses))
        linked = pairs_connected(pairs.first, pairs.second, ahead, behind, size, valid & (penalty == 0))
        exists = independent & ((penalty > 0) | linked)
        loss = _Loss(link, size, pairs)
        start = jnp.pad(loss.rough_scores(pairs.counts, penalty[:, None]), ((0, 0), (0, pairs.num_coefficients)))
        if draws is not None:
            decided = jnp.sum(wins + losses, axis=1)
            exists &= decided > 0
            start = start.at[:, -1].set(jnp.where(drawn, jnp.log(2 * draws.sum(1)) - jnp.log(decided), 0))
        suspect = drawn | (pairs.columns is not None) if pairs.num_coefficients else None
        inputs = Inputs(pairs.counts, penalty[:, None], pairs.columns)
        return solve(loss, inputs, start, size, valid, exists, suspect)

    chunked = in_chunks(solve_all, 2 * pairs.first.shape[-1] + size)
    return stacked(chunked, pairs, penalty, usable, independent, num_axes=penalty.ndim)


@estimate.defjvp
def _(link: str, size: int, primals: tuple, tangents: tuple) -> tuple[Estimate, Estimate]:
    result = estimate(link, size, *primals)
    pairs, penalty = primals[:2]

    def flat(x: Array) -> Array:
        return x.reshape(penalty.size, *x.shape[penalty.ndim :])

    inputs, changes = (
        jax.tree.map(flat, Inputs(x[0].counts, x[1][..., None], x[0].columns)) for x in (primals, tangents)
    )
    loss = _Loss(link, size, jax.tree.map(flat, pairs), limit=True)
    return result, as_tangent(*move(loss, inputs, changes, result))


def covariance(link: str, size: int, pairs: Pairs, penalty: Array, x: Array) -> tuple[Array, Array]:
    """Of one data set, from the expected information: `score_covariance` and `coefficient_root`."""
    stack, x = jax.tree.map(lambda x: lax.expand_dims(x, [0]), (pairs, x))
    loss = _Loss(link, size, stack, expected=True)
    curvature = loss.terms(stack.counts, stack.columns, x).curvature
    links = add_amounts_at(pairs.first * size + pairs.second, curvature[0], size**2).reshape(size, size)
    of_scores = score_covariance(links + links.T, penalty)
    local = loss(Inputs(stack.counts, penalty.reshape(1, 1), stack.columns), x)
    return of_scores, coefficient_root(of_scores, local, pairs.num_coefficients)
