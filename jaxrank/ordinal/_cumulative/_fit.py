"""The result of `pom.fit` and `npom.fit`."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxrank._core.batching import over_leading
from jaxrank._core.checks import spoil
from jaxrank._core.inputs import ArrayLike, as_amounts, is_traced
from jaxrank.inference._fit import Fit, Status, has_estimate
from jaxrank.inference._summary import Table
from jaxrank.ordinal._cumulative._causes import BEYOND_PRECISION, explain
from jaxrank.ordinal._cumulative._data import Observations, Options, Request
from jaxrank.ordinal._cumulative._design import product
from jaxrank.ordinal._cumulative._estimate import Estimate, column_order
from jaxrank.ordinal._cumulative._solver import inverse_root
from jaxrank.ordinal._exact import minus_product
from jaxrank.ordinal._levels import NPOM, POM, Cumulative, Digits, margins


class LevelsFit[Model: Cumulative](Fit[Model]):
    """A fitted POM or NPOM. It keeps no rows.

    Attributes:
        root: `root.T @ root` is the covariance.
        num_free: The number of parameters, less what the penalty takes away.
        num_crossed: How many of the fitted rows lie where the curves cross.
    """

    root: Array
    penalty: Array
    num_free: Array
    num_crossed: Array
    varying: tuple[int, ...] | None = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

    @property
    def link(self) -> str:
        return self.params.link

    @property
    def num_params(self) -> Array:
        return self.num_free

    @property
    def covariance(self) -> Array:
        """Of the thresholds and then the flattened coefficients. An infinite threshold has zeros."""
        return product(self.root.mT, self.root)

    @property
    def standard_errors(self) -> Model:
        """That of an infinite threshold is NaN."""
        return _standard_errors(self.params, self.root)

    def log_prob(self, x: ArrayLike, y: ArrayLike) -> Array:
        return self.params.log_prob(self._in_order(x), y)

    def sample(self, key: PRNGKeyArray, x: ArrayLike, shape: tuple[int, ...] = ()) -> Array:
        return self.params.sample(key, self._in_order(x), shape=shape)

    def _in_order(self, x: ArrayLike) -> ArrayLike:
        columns = tuple(map(str, getattr(x, "columns", ())))
        if self.names and columns != self.names and sorted(columns) == sorted(self.names):
            raise ValueError(f"x must have its columns in the fitted order, {self.names}, but has {columns}.")
        return x

    def _describe(self) -> Table:
        model, errors = jax.device_get((self.params, self.standard_errors))
        cuts = [f"{k}|{k + 1}" for k in range(model.num_levels - 1)]
        rows: list[Any] = []
        slopes, spreads = np.atleast_2d(model.coefficients, errors.coefficients)
        for column, name in enumerate(self.names or [f"x[{j}]" for j in range(slopes.shape[1])]):
            labels = [f"{name} at {cut}" for cut in cuts] if column in (self.varying or ()) else [name]
            for label, value, error in zip(labels, slopes[:, column], spreads[:, column], strict=False):
                z = float(value / error)
                rows.append((label, float(value), float(error), z, math.erfc(abs(z) / math.sqrt(2))))
        for cut, value, error in zip(cuts, model.thresholds.tolist(), errors.thresholds.tolist(), strict=True):
            rows.append((f"threshold {cut}", value, error, "", ""))
        title = f"{type(model).__name__} (link={self.link}"
        title += ")" if self.varying is None else f", penalty={float(self.penalty):g})"
        if self.num_crossed > 0:
            title += f"\nThe curves cross at {self.num_crossed} of the rows, which have no distribution; see margin(x)."
        return title, ["parameter", "estimate", "standard error", "z", "p-value"], rows


def fit_levels(request: Request, penalty: ArrayLike = 0.0) -> LevelsFit:
    request.check_size()
    amount = as_amounts(penalty, "penalty")
    if amount.ndim:
        raise ValueError(f"penalty must be one number, but has shape {amount.shape}; for several, use jax.vmap.")
    fields, cause = fit_fields(request.options, request.data, amount), None
    if not is_traced(fields["status"]) and (status := Status(int(fields["status"]))) != Status.CONVERGED:
        cause = explain(request, penalty, status)
        if not cause and request.dtype() == np.float32 and not is_traced(request.data, amount):
            with jax.enable_x64():
                fields = fit_fields(request.options, request.data.in_float64(), np.array(amount), np.float32)
    fit = LevelsFit(**fields, varying=request.options.varying, names=request.names)
    return fit._or_raise(lambda _: cause or BEYOND_PRECISION)


@functools.partial(jax.jit, static_argnums=(0, 3))
def fit_fields(options: Options, data: Observations, penalty: Array, dtype: type | None = None) -> dict[str, Any]:
    """`dtype` is that of the results, if they are to be narrower than the arithmetic."""

    def narrowed(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.astype(dtype) if dtype and eqx.is_inexact_array(x) else x, tree)

    estimate = Estimate.of(options, data, penalty)
    design, problem, solution, weight_unit = estimate
    found, limits = has_estimate(solution.status), narrowed(problem.levels.limits())
    origin = narrowed(design.origin.high[np.argsort(column_order(options, len(design.unit)))])

    cuts, slopes = narrowed(estimate.curves(options, spoil(solution.unknowns, found)))
    twins = problem.levels.twins()  # Around an unused level, the two curves must be equal to the last bit.
    thresholds = minus_product(cuts, -origin, slopes)[twins]
    if options.varying is None:
        # Rounding could swap the ends of a very rare level.
        rounded = lax.stop_gradient(thresholds)
        thresholds = lax.cummax(rounded) + (thresholds - rounded)
    remainders = lax.stop_gradient(cuts - minus_product(thresholds, origin, slopes))
    thresholds = jnp.where(found & (limits != 0), limits, thresholds)
    kind: Any
    kind, slopes = (POM, slopes[0]) if options.varying is None else (NPOM, slopes[twins])
    digits = Digits(spoil(origin, found), remainders[twins])
    model = eqx.tree_at(lambda model: model.digits, kind(thresholds, slopes, options.link), digits)

    def flat(unknowns: Array) -> Array:
        cuts, slopes = estimate.curves(options, unknowns)
        return jnp.hstack([(cuts + product(slopes, origin)) * (limits == 0), slopes.ravel()])

    root = spoil(inverse_root(solution.hessian), solution.status == int(Status.CONVERGED))
    num_free, num_crossed = problem.free().sum(dtype=root.dtype), jnp.int32(0)
    weights = data.on_device()[2]
    if options.varying:
        num_free -= jnp.sum(product(root, problem.penalty_hessian()) * root)
        num_crossed = jnp.sum((margins(model, data.x)[0] < 0) & (weights > 0), dtype=jnp.int32)
    fields = {
        "params": model,
        "log_likelihood": spoil(-solution.loss * weight_unit, found),
        "status": solution.status,
        "num_steps": solution.num_steps,
        "num_observations": weights.sum(),
        "root": jax.vmap(flat)(root) / jnp.sqrt(weight_unit),
        "penalty": penalty.astype(root.dtype),
        "num_free": num_free,
        "num_crossed": num_crossed,
    }
    return narrowed(fields)


@jax.jit
def _standard_errors(models: Any, roots: Array) -> Any:
    def of_one(model: Cumulative, root: Array) -> Cumulative:
        size = lax.stop_gradient(jnp.abs(root).max(0))  # Squares could leave the range of float32.
        errors = size * jnp.linalg.norm(jnp.where(size == 0, 1, root / jnp.where(size == 0, 1, size)), axis=0)
        cuts, slopes = jnp.split(errors, [model.num_levels - 1])
        parts = jnp.where(jnp.isinf(model.thresholds), jnp.nan, cuts), slopes.reshape(model.coefficients.shape)
        return eqx.tree_at(lambda x: (x.thresholds, x.coefficients), jax.tree.map(jnp.zeros_like, model), parts)

    return over_leading(of_one, roots.ndim - 2)(models, roots)
