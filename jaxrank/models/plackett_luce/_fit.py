"""Maximum likelihood for Plackett-Luce scores."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrank._core import inputs, luce
from jaxrank._core.batching import over_leading
from jaxrank._core.checks import not_finite, spoil
from jaxrank._core.columns import Basis, Split
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.lineup import Lineup
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference._covariance import MAX_COVARIANCE_ITEMS, check_covariance_size, score_covariance
from jaxrank.inference._fit import Fit, Status, has_estimate
from jaxrank.inference._newton import centered
from jaxrank.inference._summary import Table
from jaxrank.models import _penalized
from jaxrank.models._graph import why_unlinked
from jaxrank.models._lists import Lists, line_up
from jaxrank.models._rows import log_prob_of_rows
from jaxrank.models.plackett_luce._distribution import Params, log_prob, sample
from jaxrank.models.plackett_luce._solver import Problem, estimate, feature_root, information


def fit(
    data: Rankings | ArrayLike, *, ties: str = "exact", penalty: ArrayLike = 0.0, features: ArrayLike | None = None
) -> PlackettLuceFit:
    """Estimate scores, centered to mean zero, from full, top-k, subset or tied rankings.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        ties: As in `log_prob`.
        penalty: Adds `penalty / 2 * sum(scores²)` to the summed loss, so that an estimate always exists.
        features: `[m, d]` values for the items. The scores are then `features @ coefficients`, centered, and the
            fit has `coefficients`, `coefficient_errors` and `coefficient_covariance`.

    Raises:
        FitError: If some items never lost, never won or were never compared with the rest; with features,
            if those are redundant or predict the order perfectly instead. Under tracing, the scores are NaN
            and `status` is `Status.NO_ESTIMATE`. Also if rounding hides a weak link between heavily weighted
            groups, which is `Status.NOT_CONVERGED`.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[3, 1]))
        >>> [round(score, 3) for score in result.params.scores.tolist()]
        [0.549, -0.549]
    """
    inputs.check_option(ties, "ties", luce.TIES)
    data = as_rankings(data)
    amount, split = _penalized.as_penalty(penalty, data), None if features is None else _as_features(features, data)
    lineup, tied = _known_ties(data)
    fields = _fit(ties, tied, data.unnamed(), lineup, amount, split)
    return PlackettLuceFit(**fields, data=data, ties=ties)._or_raise(PlackettLuceFit._explain)


class Features(NamedTuple):
    values: Split
    basis: Basis

    coordinates: Array
    """The coefficients in that basis."""


class PlackettLuceFit(Fit[Params]):
    data: Rankings
    penalty: Array
    features: Features | None
    ties: str = eqx.field(static=True)

    @property
    def num_params(self) -> int:
        return self.data.num_items - 1 if self.features is None else self.features.coordinates.shape[-1]

    @property
    def coefficients(self) -> Array:
        _, basis, coordinates = self._features()
        return _coefficients(basis, coordinates)

    @property
    def coefficient_errors(self) -> Array:
        return jnp.linalg.norm(self._roots()[1], axis=-2) / self._features().basis.unit

    @property
    def coefficient_covariance(self) -> Array:
        root = self._roots()[1] / self._features().basis.unit[..., None, :]
        return _product(root.mT, root)

    def log_prob(self, data: Rankings | ArrayLike) -> Array:
        return log_prob_of_rows(functools.partial(log_prob, ties=self.ties), self.params, self.data, data)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Array:
        return sample(key, self.params.scores, shape=shape)

    @property
    def covariance(self) -> Array:
        """Of the scores."""
        check_covariance_size(self.data.num_items)
        if self.features is None:
            return _covariance(_known_ties(self._with_rows().data)[1], self)
        root = self._roots()[0]
        return _product(root.mT, root)

    @property
    def standard_errors(self) -> Params:
        if self.features is not None:
            return Params(jnp.linalg.norm(self._roots()[0], axis=-2))
        return Params(jnp.sqrt(jnp.diagonal(self.covariance, axis1=-2, axis2=-1)))

    def _features(self) -> Features:
        if self.features is None:
            raise AttributeError("only a fit with features= has coefficients.")
        return self.features

    def _roots(self) -> tuple[Array, Array]:
        return _roots(_known_ties(self._with_rows().data)[1], self)

    def _describe(self) -> Table:
        size = self.data.num_items
        scores = np.asarray(self.params.scores)
        columns = {"item": self.data.names or range(size), "score": scores.tolist()}
        if size <= MAX_COVARIANCE_ITEMS or self.features is not None:
            columns["standard error"] = self.standard_errors.scores.tolist()
        rows = list(zip(*columns.values(), strict=True))
        rows = [rows[i] for i in np.argsort(-scores, kind="stable")]
        if self.features is not None:
            pairs = zip(self.coefficients.tolist(), self.coefficient_errors.tolist(), strict=True)
            rows += [(f"coefficients[{j}]", *pair) for j, pair in enumerate(pairs)]
        return f"Plackett-Luce (ties={self.ties}, penalty={float(self.penalty):g})", list(columns), rows

    def _explain(self) -> str:
        if self.features is not None and (cause := not_finite(self.features.values.high, "features")()):
            return cause
        if self.status != Status.NO_ESTIMATE:
            return _penalized.why_failed(self.status, self.data, self.penalty)
        if self.features is None:
            return why_unlinked(self.data, self.ties, takes_penalty=True)
        values = self.features.values.joined()
        winners, losers = Lists.of(self.data).neighbors()
        # A penalty holds every item to the others from both sides.
        leads = np.r_[values - values[0], values[0] - values] if self.penalty else values[winners] - values[losers]
        remedy = "" if self.penalty else ", or pass penalty=1.0 to shrink the scores"
        return _penalized.why_no_coefficients("feature", leads, remedy) or (
            "a combination of the features is never wrong about the order (separation), or is redundant to within "
            f"rounding. Drop a feature{remedy}."
        )


def _as_features(features: ArrayLike, data: Rankings) -> tuple:
    values = inputs.as_array(features, "features", ndim=2)
    *batch, size, count = values.shape
    if size != data.num_items or count == 0 or tuple(batch) not in [(), data.weights.shape[:-1]]:
        raise ValueError(
            f"features needs a row for each of {data.num_items} items, with at least one column, "
            f"but has shape {values.shape}."
        )
    return Split.on_host(values)


def _known_ties(data: Rankings) -> tuple[Lineup | None, bool | None]:
    """The lineup, and whether it has an inner tie, if concrete; data without one skip compiling the code for it."""
    lineup, tied = line_up(data.unnamed())
    return (None, None) if inputs.is_traced(tied) else (lineup, bool(tied))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(
    ties: str, tied: bool | None, data: Rankings, lineup: Lineup | None, penalty: Array, given: tuple | None
) -> dict[str, Any]:
    batch = data.weights.shape[:-1]
    penalty, true = jnp.broadcast_to(penalty, batch).astype(data.weights.dtype), jnp.ones(batch, bool)
    problem = Problem(data, lineup, penalty, None, true, true)
    if given is not None:
        values = jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape[-2:]), Split.of(*given))
        basis = over_leading(lambda x: Basis.of(x, jnp.ones(len(x.high), bool), centered=True), len(batch))(values)
        columns, finite = over_leading(Basis.columns, len(batch))(basis, values), jnp.isfinite(values.high)
        problem = problem._replace(columns=columns, valid=finite.all((-2, -1)), independent=basis.independent)
    result = estimate(ties, tied, problem)
    scores, features = spoil(result.x, has_estimate(result.status)), None
    if given is not None:
        scores, features = centered(jnp.sum(scores[..., None] * columns, axis=-2)), Features(values, basis, scores)
    return _penalized.fields(result, data, penalty, scores) | {"params": Params(scores), "features": features}


@jax.jit
def _coefficients(basis: Basis, coordinates: Array) -> Array:
    return over_leading(Basis.coefficients, coordinates.ndim - 1)(basis, coordinates)


@functools.partial(jax.jit, static_argnums=0)
def _covariance(tied: bool | None, fits: PlackettLuceFit) -> Array:
    def of_one(fit: PlackettLuceFit) -> Array:
        hessian = information(fit.ties, tied, fit.data, fit.params.scores)
        return spoil(score_covariance(-hessian, fit.penalty), fit.converged)

    return over_leading(of_one, fits.status.ndim)(fits)


@functools.partial(jax.jit, static_argnums=0)
def _roots(tied: bool | None, fits: PlackettLuceFit) -> tuple[Array, Array]:
    """Factors `root.T @ root` of the covariance: of the scores, and of the coefficients times their units."""

    def of_one(fit: PlackettLuceFit) -> tuple[Array, Array]:
        values, basis, coordinates = fit._features()
        columns = basis.columns(values)
        root = spoil(feature_root(fit.ties, tied, fit.data, fit.penalty, columns, coordinates), fit.converged)
        return _product(root, centered(columns)), _product(root, basis.mixing.T)

    return over_leading(of_one, fits.status.ndim)(fits)


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
