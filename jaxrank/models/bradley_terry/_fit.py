"""Maximum likelihood for paired comparisons."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import over_leading
from jaxrank._core.checks import spoil
from jaxrank._core.columns import Basis, Split
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.sums import integer_sum
from jaxrank.data._comparisons import Comparisons, as_comparisons
from jaxrank.inference._covariance import MAX_COVARIANCE_ITEMS, check_covariance_size
from jaxrank.inference._fit import Fit, Status, has_estimate
from jaxrank.inference._summary import Table
from jaxrank.models import _penalized
from jaxrank.models.bradley_terry._causes import why_no_estimate
from jaxrank.models.bradley_terry._distribution import Params, draw_rule, log_prob, sample
from jaxrank.models.bradley_terry._solver import Pairs, covariance, estimate


def fit(data: Comparisons, *, link: str = "logit", draws: str | None = None, penalty: ArrayLike = 0.0) -> Fit[Params]:
    """Estimate scores, centered to mean zero, with the covariates' `advantage` and Davidson's `draw`.

    `draw` is -inf, and not counted in AIC or BIC, if the data have no draws or `draws="half"`.

    Args:
        data: The comparisons.
        link, draws: As in `log_prob`.
        penalty: Adds `penalty / 2 * sum(scores²)` to the summed loss. `advantage` and `draw` are not penalized.

    Raises:
        FitError: If no finite estimate exists: some items never lost, never won or were never compared with the
            rest, or the covariates or draws predict outcomes perfectly, or a covariate is redundant. Under
            tracing, the estimates are NaN and `status` is `Status.NO_ESTIMATE`.

    Example:
        >>> result = fit(Comparisons([0, 0, 0], [1, 1, 1], [1, 0, 0.5], weights=[6, 2, 4]))
        >>> round(float(result.params.scores[0]), 3), round(float(jnp.exp(result.params.draw)), 3)
        (0.549, 1.155)
    """
    draws = draw_rule(link, draws)
    amount = _penalized.as_penalty(penalty, as_comparisons(data))
    fields = _fit(link, _may_draw(data, draws), data.unnamed(), amount)
    return BradleyTerryFit(**fields, data=data, link=link, draws=draws)._or_raise(BradleyTerryFit._explain)


class BradleyTerryFit(Fit[Params]):
    data: Comparisons
    penalty: Array
    basis: Basis | None
    coordinates: Array
    """The advantage in that basis, where it keeps its digits beside covariates that are far from 0."""

    link: str = eqx.field(static=True)
    draws: str = eqx.field(static=True)

    @property
    def num_params(self) -> Array:
        return self.data.num_items - 1 + self.data.num_covariates + jnp.isfinite(self.params.draw).astype(jnp.int32)

    def log_prob(self, data: Comparisons) -> Array:
        return log_prob(*self._model_of(data), link=self.link, draws=self.draws)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = (), data: Comparisons | None = None) -> Any:
        """The fitted comparisons, or those in `data`, with new outcomes."""
        data = self.data if data is None else as_comparisons(data)
        if data.weights.shape[-1] == 0:
            raise ValueError("bootstrap draws keep no rows; pass the comparisons to redraw as data=.")
        new = sample(key, *self._model_of(data), shape=shape, link=self.link, draws=self.draws)
        given = jax.tree.map(lambda x: jnp.broadcast_to(x, new.weights.shape + x.shape[-1:]), _covariates(data))
        return _with_covariates(new, *given)

    @property
    def covariance(self) -> Array:
        """Of the scores, `advantage` and `draw`, from the expected information. A `draw` of -inf has zeros."""
        check_covariance_size(self.data.num_items)
        return _covariance(_may_draw(self.data, self.draws), self._with_rows())

    @property
    def standard_errors(self) -> Params:
        """That of `draw` is NaN if it is -inf."""
        check_covariance_size(self.data.num_items)
        return _standard_errors(_may_draw(self.data, self.draws), self._with_rows())

    def _model_of(self, data: Comparisons) -> tuple[Comparisons, Array, Array, Array]:
        """The arguments of `log_prob`, with the covariates in the fit's basis."""
        self.data.check_same_items(as_comparisons(data))
        if data.num_covariates != self.data.num_covariates:
            raise ValueError(
                f"the model was fitted with {self.data.num_covariates} covariates, "
                f"but the data have {data.num_covariates}."
            )
        if self.basis is not None:
            data = _in_basis(self.basis, data)
        return data, self.params.scores, self.coordinates, self.params.draw

    def _describe(self) -> Table:
        size = self.data.num_items
        labels = [*(self.data.names or range(size)), *(f"advantage[{j}]" for j in range(self.data.num_covariates))]
        columns = {"item": [*labels, "draw (log ν)"], "estimate": np.hstack(self.params).tolist()}
        if size <= MAX_COVARIANCE_ITEMS:
            columns["standard error"] = np.hstack(self.standard_errors).tolist()
        rows = list(zip(*columns.values(), strict=True))
        order = [*np.argsort(-np.asarray(self.params.scores), kind="stable")]
        order += range(size, len(labels) + bool(self.params.draw != -np.inf))
        title = f"Bradley-Terry (link={self.link}, draws={self.draws}, penalty={float(self.penalty):g})"
        return title, list(columns), [rows[i] for i in order]

    def _explain(self) -> str:
        if self.status == Status.NO_ESTIMATE:
            return why_no_estimate(self.data, self.draws == "davidson", bool(self.penalty > 0))
        return _penalized.why_failed(self.status, self.data, self.penalty)


def _may_draw(data: Comparisons, draws: str) -> bool:
    """Whether Davidson's parameter may be needed; concrete data without draws skip compiling the code for it."""
    return draws == "davidson" and (inputs.is_traced(flag := _any_draw(data.outcome)) or bool(flag))


@jax.jit
def _any_draw(outcome: Array) -> Array:
    return integer_sum((outcome == 0.5).ravel().astype(jnp.int32)) > 0


def _covariates(data: Comparisons) -> Any:
    return Split(data.covariates, data.remainders)  # type: ignore[arg-type]


def _with_covariates(data: Comparisons, high: Array | None, low: Array | None) -> Comparisons:
    return eqx.tree_at(lambda x: (x.covariates, x.remainders), data, (high, low), is_leaf=lambda x: x is None)


@jax.jit
def _in_basis(basis: Basis, data: Comparisons) -> Comparisons:
    batch = inputs.broadcast_shape(fits=basis.independent.shape, comparisons=data.weights.shape[:-1])
    basis, data = (
        jax.tree.map(lambda x, num_axes=num_axes: jnp.broadcast_to(x, batch + x.shape[num_axes:]), tree)
        for tree, num_axes in [(basis, basis.independent.ndim), (data, data.weights.ndim - 1)]
    )
    columns = over_leading(Basis.columns, len(batch))(basis, _covariates(data))
    return _with_covariates(data, columns.swapaxes(-1, -2), None)


def _pairs(davidson: bool, data: Comparisons, basis: Basis | None) -> Pairs:
    return Pairs.of(data, None if basis is None else basis.columns(_covariates(data)), davidson)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(link: str, davidson: bool, data: Comparisons, penalty: Array) -> dict[str, Any]:
    batch, size = data.weights.shape[:-1], data.num_items
    penalty = jnp.broadcast_to(penalty, batch).astype(data.weights.dtype)
    each = functools.partial(over_leading, num_axes=len(batch))
    basis = each(Basis.of)(_covariates(data), data.weights > 0) if data.num_covariates else None
    pairs = each(functools.partial(_pairs, davidson))(data, basis)
    independent = jnp.ones(batch, bool) if basis is None else basis.independent
    result = estimate(link, size, pairs, penalty, data.is_usable(), independent)
    x = spoil(result.x, found := has_estimate(result.status))
    scores, coordinates = x[..., :size], x[..., size : size + data.num_covariates]
    advantage = coordinates if basis is None else each(Basis.coefficients)(basis, coordinates)
    draw = jnp.where(pairs.has_draws() | ~found, x[..., -1], -jnp.inf)
    fields = _penalized.fields(result, data, penalty, scores)
    return fields | {"params": Params(scores, advantage, draw), "basis": basis, "coordinates": coordinates}


def _factors(davidson: bool, fit: BradleyTerryFit) -> tuple[Array, Array, Array]:
    """`of_scores`, `root` and `units`: the covariance is `of_scores + root.T @ root`, over `units` on both sides."""
    size, count, (scores, _, draw) = fit.data.num_items, fit.data.num_covariates, fit.params
    drawn = jnp.isfinite(draw)
    x = jnp.hstack([scores, fit.coordinates, jnp.where(drawn, draw, 0)])[: size + count + davidson]
    of_scores, root = covariance(fit.link, size, _pairs(davidson, fit.data, fit.basis), fit.penalty, x)
    root = root.at[:, -1].multiply(drawn.astype(root.dtype)) if davidson else jnp.pad(root, ((0, 0), (0, 1)))
    units = jnp.ones(size + count + 1, root.dtype)
    if fit.basis is not None:
        root = root.at[:, size:-1].set(jnp.matmul(root[:, size:-1], fit.basis.mixing.T, precision="highest"))
        units = units.at[size:-1].set(fit.basis.unit)
    return of_scores, root, spoil(units, fit.converged)


@functools.partial(jax.jit, static_argnums=0)
def _covariance(davidson: bool, fits: BradleyTerryFit) -> Array:
    def of_one(fit: BradleyTerryFit) -> Array:
        of_scores, root, units = _factors(davidson, fit)
        joint = jnp.pad(of_scores, (0, len(units) - len(of_scores))) + jnp.matmul(root.T, root, precision="highest")
        return joint / units / units[:, None]

    return over_leading(of_one, fits.status.ndim)(fits)


@functools.partial(jax.jit, static_argnums=0)
def _standard_errors(davidson: bool, fits: BradleyTerryFit) -> Params:
    def of_one(fit: BradleyTerryFit) -> Params:
        of_scores, root, units = _factors(davidson, fit)
        size, drawn = len(of_scores), jnp.isfinite(fit.params.draw)
        variances = jnp.sum(root**2, axis=0).at[:size].add(jnp.diag(of_scores)).at[-1].add(jnp.where(drawn, 0, 1))
        errors = jnp.sqrt(variances) / units
        return Params(errors[:size], errors[size:-1], jnp.where(drawn, errors[-1], jnp.nan))

    return over_leading(of_one, fits.status.ndim)(fits)
