"""The loss of a cumulative link model, with its gradient and Hessian.

The unknowns are a `[J - 1, 1 + varying]` table, flattened, and then the shared slopes. Row 0 of the table gives
one central cut as a function of the varying columns, and row `j` the width of level `j`. Unlike the cuts
themselves, these stay well conditioned beside a rare level, and an unused level is a row held at 0.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank.ordinal._cumulative._design import product
from jaxrank.ordinal._links import Curve, Link, as_link

_keep = lax.optimization_barrier  # Or XLA computes these values again for each use, and not always in vectors.


class Levels(NamedTuple):
    """Which levels occur, and where the central cut is."""

    totals: Array

    def _sides(self) -> tuple[Array, Array]:
        """The weight below and above each cut."""
        return jnp.cumsum(self.totals)[:-1], lax.cumsum(self.totals, reverse=True)[1:]

    def center(self) -> Array:
        return jnp.argmax(jnp.minimum(*self._sides()))

    def limits(self) -> Array:
        """For each cut, 0, or the infinity at which it lies if no row is on one side."""
        below, above = self._sides()
        return jnp.where(below == 0, -jnp.inf, jnp.where(above == 0, jnp.inf, 0)).astype(self.totals.dtype)

    def closed(self) -> Array:
        """For each level, whether it has rows and a finite width."""
        below, above = self._sides()
        return jnp.pad((below[:-1] > 0) & (above[1:] > 0), 1) & (self.totals > 0)

    def free(self) -> Array:
        """For each row of the table."""
        return self.closed()[:-1].at[0].set(True)

    def twins(self) -> Array:
        """For each cut, the first one that has the same row of `to_cuts`."""
        return lax.cummax(jnp.arange(len(self.totals) - 1) * self.free())

    def to_cuts(self) -> Array:
        """The matrix that takes the table to the cuts."""
        row = jnp.arange(len(self.totals) - 1)
        signs = (row <= row[:, None]).astype(self.totals.dtype) - (row <= self.center())
        return signs.at[:, 0].set(1) * self.free()

    def to_ends(self) -> Array:
        """The same for each level's end on the side of the central cut."""
        level = jnp.arange(len(self.totals))
        return self.to_cuts()[level - (level > self.center())]

    def start(self, link: Link) -> Array:
        """The table's first column without covariates."""
        below, above = self._sides()
        cuts = link.of_logit(jnp.where(self.limits() == 0, jnp.log(below) - jnp.log(above), 0))
        widths = jnp.maximum(jnp.diff(cuts), self.totals[1:-1] / self.totals.sum())
        return jnp.where(self.free(), jnp.hstack([cuts[self.center()], widths]), 0)


class Problem(NamedTuple):
    """Rows in blocks, which keep the work in cache and the sums accurate."""

    columns: Array
    """`[blocks, 1 + d, rows]`: ones, the varying columns and the shared ones. Their coefficients are added."""

    noise: Array
    """`[1 + d]`: their relative rounding errors."""

    y: Array
    weights: Array
    levels: Levels
    roughness: Array
    """`[1 + varying, 1 + varying]`: the penalty's Hessian for each width."""

    def split(self, unknowns: Array) -> tuple[Array, Array]:
        shape = len(self.levels.totals) - 1, len(self.roughness)
        return unknowns[: shape[0] * shape[1]].reshape(shape), unknowns[shape[0] * shape[1] :]

    def join(self, table: Array, shared: Array) -> Array:
        size = len(self.roughness)
        table = jnp.broadcast_to(table, (len(self.levels.totals) - 1, size))
        return jnp.hstack([table.ravel(), jnp.broadcast_to(shared, self.columns.shape[1] - size)])

    def spread(self, of_columns: Array) -> Array:
        """For each unknown, the value of its column."""
        return self.join(*jnp.split(of_columns, [len(self.roughness)]))

    def free(self) -> Array:
        return self.join(self.levels.free()[:, None], jnp.array(True))

    def penalty_hessian(self) -> Array:
        widths = jnp.diag(self.levels.closed()[:-1].astype(self.roughness.dtype))
        return jnp.pad(jnp.kron(widths, self.roughness), (0, self.columns.shape[1] - len(self.roughness)))


class Expansion(NamedTuple):
    loss: Array
    """The negative log-likelihood, without the penalty."""

    gradient: Array
    hessian: Array
    """An unknown that is not free has the row of an identity matrix."""


def expand(link: Link, problem: Problem, unknowns: Array) -> Expansion:
    size, levels = len(problem.roughness), problem.levels
    (table, shared), to_ends = problem.split(unknowns), levels.to_ends()
    num_levels, num_cuts = to_ends.shape
    ends, closed, center = product(to_ends, table), levels.closed(), levels.center()

    def add_block(total: tuple[Array, Array], block: tuple[Array, ...]) -> tuple[tuple[Array, Array], list[Array]]:
        columns, y, weights = block
        own, at = columns[:size], y == jnp.arange(num_levels)[:, None]
        end = jnp.sum(ends.T[:, y] * own, axis=0) + product(jnp.pad(shared, (size, 0)), columns)
        terms = _row_terms(link, *_keep((end, jnp.sum(table.T[:, y] * own, axis=0), y > center, closed[y])))
        loss, by_end, by_width, end_end, end_width, width_width = _keep(
            [-weights * jnp.where((weights > 0) | jnp.isfinite(term), term, 0) for term in terms]
        )

        def by_level(values: Array) -> Array:
            return jnp.where(at[:, None], values * own, 0).reshape(num_levels * size, -1)

        # One product is twice as fast as three.
        left = jnp.vstack(_keep([by_level(end_end), by_level(end_width), end_end * columns]))
        widths = product(by_level(width_width), own.T) if size > 1 else by_level(width_width).sum(1, keepdims=True)
        terms = [loss, columns * by_end, by_level(by_end), by_level(by_width)]
        return (total[0] + product(left, columns.T), total[1] + widths), [term.sum(-1) for term in terms]

    count, breadth = num_levels * size, problem.columns.shape[1]
    zeros = jnp.zeros((2 * count + breadth, breadth), ends.dtype), jnp.zeros((count, size), ends.dtype)
    (joint, widths), parts = lax.scan(add_block, zeros, (problem.columns, problem.y, problem.weights))
    loss, of_shared, *slopes = (part.sum(0) for part in parts)
    of_ends, of_widths = (part.reshape(num_levels, size) for part in slopes)
    *blocks, corner = jnp.split(joint, [count, 2 * count])
    end_end, end_width, width_width = (block.reshape(num_levels, size, -1) for block in (*blocks, widths))

    # Level j has its width in row j of the table, and the top level has none.
    einsum, diagonal = functools.partial(jnp.einsum, precision="highest"), jnp.eye(num_cuts, dtype=loss.dtype)
    gradient = problem.join(product(to_ends.T, of_ends) + of_widths[:-1], of_shared[size:])
    mixed = end_width[:-1, :, None, :size] * to_ends[:-1, None, :, None]
    square = einsum("jk,jab,jl->kalb", to_ends, end_end[..., :size], to_ends) + mixed + mixed.transpose(2, 3, 0, 1)
    square = (square + width_width[:-1, :, None] * diagonal[:, None, :, None]).reshape(table.size, table.size)
    edge = einsum("jk,jab->kab", to_ends, end_end[..., size:]) + end_width[:-1, :, size:]
    edge = edge.reshape(table.size, len(shared))
    hessian = jnp.block([[square, edge], [edge.T, corner[size:, size:]]])
    penalty = problem.penalty_hessian()
    return Expansion(loss, gradient + product(penalty, unknowns), hessian + penalty + jnp.diag(~problem.free()))


def _row_terms(link: Link, end: Array, width: Array, above: Array, closed: Array) -> list[Array]:
    """Each row's log-likelihood, its slopes in the end and the width, and its three second derivatives.

    Automatic differentiation would reach these through terms of size `1 / width²` that cancel.
    """
    side = jnp.where(above, 1, -1).astype(end.dtype)
    crossed, width = closed & ~(width > 0), jnp.where(closed & (width > 0), width, 1)
    # A narrow level has the probability of a wider one about the same middle, in proportion to its width.
    least = float(jnp.finfo(end.dtype).eps) ** (1 / 3)
    narrow = width < least
    near = jnp.where(narrow, end + side * (width - least) / 2, end)
    far = near + side * jnp.where(narrow, least, width)
    beyond = jnp.where(closed, far, side * jnp.inf)
    value = link.log_interval(jnp.where(above, near, beyond), jnp.where(above, beyond, near))
    (near_pdf, near_slope), (far_pdf, far_slope) = (_with_slope(link.log_pdf, t) for t in (near, far))
    value, near_slope, far_slope = _keep((value, near_slope, far_slope))
    at_near, at_far = jnp.exp(near_pdf - value), jnp.exp(jnp.where(closed, far_pdf - value, -jnp.inf))
    if link is not as_link("logit"):
        # In a tail that falls faster than the logistic one, those differences lose their digits.
        at_near = _or_hazard(link, value, near, above, at_near)
        at_far = jnp.where(closed, _or_hazard(link, value, far, ~above, at_far), 0)
    at_near, at_far = _keep((at_near, at_far))
    by_end = side * (at_far - at_near)
    end_end = side * (at_far * far_slope - at_near * near_slope) - by_end**2
    return [
        jnp.where(crossed, -jnp.inf, value + jnp.log(jnp.where(narrow, width / least, 1))),
        by_end,
        jnp.where(narrow, 1 / width + side * by_end / 2, at_far),
        end_end,
        jnp.where(narrow, side * end_end / 2, at_far * (far_slope - by_end)),
        jnp.where(narrow, end_end / 4 - 1 / width**2, at_far * (side * far_slope - at_far)),
    ]


def _with_slope(curve: Curve, t: Array) -> tuple[Array, Array]:
    return jax.jvp(curve, (t,), (jnp.ones_like(t),))


def _or_hazard(link: Link, value: Array, end: Array, is_lower: Array, ratio: Array) -> Array:
    """The density at an end over the level's probability is a hazard, if the level has all the mass past that end."""
    curves = (_with_slope(curve, end) for curve in (link.log_survival, link.log_cdf))
    tail, slope = (jnp.where(is_lower, up, down) for up, down in zip(*curves, strict=True))
    return jnp.where((value < -5) & (tail - value <= -4 * jnp.finfo(end.dtype).eps * value), jnp.abs(slope), ratio)
