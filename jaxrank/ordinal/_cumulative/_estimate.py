"""From rows in the user's units to a solved problem, and back."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.checks import valid_amounts
from jaxrank.inference._estimate import unit_of
from jaxrank.ordinal._cumulative._data import Observations, Options
from jaxrank.ordinal._cumulative._design import Design, in_blocks, product
from jaxrank.ordinal._cumulative._likelihood import Levels, Problem
from jaxrank.ordinal._cumulative._solver import Solution, solve
from jaxrank.ordinal._units import Precise


def column_order(options: Options, size: int) -> np.ndarray:
    """The varying columns come first."""
    return np.argsort(~np.isin(np.arange(size), options.varying or ()), kind="stable")


class Estimate(NamedTuple):
    design: Design
    problem: Problem
    solution: Solution
    weight_unit: Array
    """What the weights and the penalty were divided by."""

    @classmethod
    def of(cls, options: Options, data: Observations, penalty: Array) -> Estimate:
        x, y, weights, valid = data.on_device()
        size, num_varying = x.high.shape[1], len(options.varying or ())
        if 0 < num_varying < size:
            x = Precise(*(part[:, column_order(options, size)] for part in x))
        good = (y >= 0) & (y < options.num_levels) & jnp.isfinite(x.high).all(1)
        valid &= jnp.all(good | (weights == 0)) & valid_amounts(penalty)
        weight_unit = unit_of(weights.max())
        y, weights = jnp.where(good, y, 0), jnp.where(good, weights / weight_unit, 0)
        levels = Levels(jnp.zeros(options.num_levels, weights.dtype).at[y].add(lax.stop_gradient(weights)))
        design = Design.of(x, weights)
        scaled = design.scaled(x)

        # The penalty is on effects per standard deviation, so that it does not depend on the units.
        share, own = weights / weights.sum(), scaled[:, :num_varying]
        variances = product(share, (own - product(share, own)) ** 2)
        mixing = design.mixing[:num_varying, :num_varying]
        roughness = jnp.pad(product(mixing.T * variances, mixing), (1, 0)) * (penalty / weight_unit).astype(share.dtype)

        cells = 2 * size + 3 * options.num_levels * (1 + num_varying)
        scaled, y, weights = (in_blocks(rows, cells) for rows in (scaled, y, weights))
        columns = jnp.einsum("ij,bni->bjn", design.mixing, scaled, precision="highest")
        columns = jnp.pad(columns, ((0, 0), (1, 0), (0, 0)), constant_values=1)
        problem = Problem(columns, jnp.pad(design.noise, (1, 0)), y, weights, levels, roughness)
        exists = design.independent() & ((levels.totals > 0).sum() > 1)
        return cls(design, problem, solve(options.link, problem, valid, exists), weight_unit)

    def curves(self, options: Options, unknowns: Array) -> tuple[Array, Array]:
        """The cuts at `design.origin.high`, and their slopes in the user's units: one row, or one for each cut."""
        table, shared = self.problem.split(unknowns)
        rows = product(self.problem.levels.to_cuts(), table)
        slopes = -product(jnp.hstack([rows[:, 1:], jnp.tile(shared, (len(rows), 1))]), self.design.mixing.T)
        slopes /= self.design.unit
        cuts = rows[:, 0] + product(slopes, self.design.origin.low)
        slopes = slopes[:, np.argsort(column_order(options, slopes.shape[1]))]
        return cuts, slopes[:1] if options.varying is None else slopes
