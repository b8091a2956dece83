"""Rao's score test of proportional odds (Peterson and Harrell, 1990)."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.stats import chi2
from jaxtyping import Array, Float, Int32

from jaxrank._core.checks import on_host, spoil
from jaxrank._core.inputs import ArrayLike, is_traced
from jaxrank.inference._fit import FitError, Status
from jaxrank.ordinal._cumulative._causes import BEYOND_PRECISION
from jaxrank.ordinal._cumulative._data import Observations, Options, Request
from jaxrank.ordinal._cumulative._design import product
from jaxrank.ordinal._cumulative._estimate import Estimate
from jaxrank.ordinal._cumulative._fit import fit_levels
from jaxrank.ordinal._cumulative._likelihood import expand
from jaxrank.ordinal._cumulative._solver import inverse_root
from jaxrank.ordinal._links import as_link


class ProportionalOddsTest(NamedTuple):
    """Chi-square tests that all effects are the same at every threshold, and that each column's is."""

    statistic: Float[Array, ""]
    pvalue: Float[Array, ""]
    df: Int32[Array, ""]
    column_statistics: Float[Array, " d"]
    column_pvalues: Float[Array, " d"]
    column_df: Int32[Array, ""]


def proportional_odds_test(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    link: str = "logit",
    num_levels: int | None = None,
    names: Iterable[object] | None = None,
) -> ProportionalOddsTest:
    """Test POM against NPOM, and against each model in which one column alone varies. The arguments are `pom.fit`'s.

    These are score tests with the expected information. They fit only the POM, so they also work where the
    larger model has no estimate. The p-values of the columns are not adjusted for their number.

    Example:
        >>> result = proportional_odds_test([[0]] * 3 + [[1]] * 3, [0, 1, 2] * 2, weights=[20, 60, 20, 40, 20, 40])
        >>> round(float(result.statistic), 2), int(result.df)
        (33.33, 1)
    """
    request = Request.of(x, y, weights, link, num_levels, names)
    request.with_varying(None).check_size()
    too_few = "proportional odds can be tested only with a covariate and 3 or more levels that have rows."
    if request.options.num_levels < 3 or not request.data.x.high.shape[1]:
        raise ValueError(too_few)

    result, ok = _test(request.options, request.data)
    if is_traced(ok) or ok:
        return result
    fit_levels(request)  # Raises if the POM has no estimate.
    if len(np.unique(on_host(request.data.y)[request.used()])) < 3:
        raise ValueError(too_few)
    if request.dtype() == np.float32 and not is_traced(request.data):
        with jax.enable_x64():
            result, ok = _test(request.options, request.data.in_float64())
            result = jax.tree.map(lambda x: x.astype(np.float32) if x.dtype == np.float64 else x, result)
    if not ok:
        raise FitError(BEYOND_PRECISION)
    return result


@functools.partial(jax.jit, static_argnums=0)
def _test(options: Options, data: Observations) -> tuple[ProportionalOddsTest, Array]:
    design, problem, solution, weight_unit = Estimate.of(options, data, jnp.zeros(()))
    link, (table, shared) = as_link(options.link), problem.split(solution.unknowns)
    num_cuts, size = len(table), len(shared)
    wide = problem._replace(roughness=jnp.zeros((size + 1, size + 1), table.dtype))
    unknowns = jnp.pad(table, ((0, 0), (0, size))).at[0, 1:].set(shared).ravel()
    cuts = product(problem.levels.to_cuts(), table[:, 0])[problem.levels.twins()] + problem.levels.limits()
    edges, shifts = jnp.hstack([-jnp.inf, cuts, jnp.inf]), product(shared, problem.columns[:, 1:])

    def add_level(information: Array, level: Array) -> tuple[Array, None]:
        chances = jnp.exp(link.log_interval(edges[level] + shifts, edges[level + 1] + shifts))
        rows = wide._replace(y=jnp.full_like(problem.y, level), weights=problem.weights * chances)
        return information + expand(link, rows, unknowns).hessian, None

    information = lax.scan(add_level, jnp.diag(jnp.zeros_like(unknowns)), jnp.arange(num_cuts + 1))[0]
    # With the POM's unknowns first, the trailing block of the factor holds what they leave of the information.
    index = jnp.arange(len(unknowns)).reshape(num_cuts, size + 1)
    order, known = jnp.hstack([index[0], index[1:, 0], index[1:, 1:].ravel()]), size + num_cuts
    # Effects that no row can show, as in a group that is sure to be at an end level, get no say.
    information += jnp.diag(10 * jnp.finfo(table.dtype).eps * jnp.diag(information))
    factor = jnp.linalg.cholesky(information[order[:, None], order])
    whitened = jax.scipy.linalg.solve_triangular(factor, expand(link, wide, unknowns).gradient[order], lower=True)
    factor, whitened = factor[known:, known:], whitened[known:]

    def of_column(direction: Array) -> Array:
        part = product(direction, factor.reshape(num_cuts - 1, size, -1))
        return jnp.sum(product(inverse_root(product(part, part.T)), product(part, whitened)) ** 2)

    directions = jax.scipy.linalg.solve_triangular(design.mixing, jnp.eye(size, dtype=table.dtype)).T
    overall, each = weight_unit * jnp.sum(whitened**2), weight_unit * jax.vmap(of_column)(directions)
    df = problem.levels.closed().sum(dtype=jnp.int32)
    ok = (solution.status == int(Status.CONVERGED)) & (df > 0) & jnp.isfinite(overall + each.sum())
    parts = overall, chi2.sf(overall, df * size), df * size, each, chi2.sf(each, df), df
    return ProportionalOddsTest(*(spoil(part, ok) for part in parts)), ok
