"""Maximum likelihood for Plackett-Luce scores."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxrank._core import inputs, luce
from jaxrank._core.batching import over_leading
from jaxrank._core.checks import bad_amounts, spoil
from jaxrank._core.inputs import ArrayLike
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference._fit import Fit, Status, has_estimate
from jaxrank.models._graph import why_unlinked
from jaxrank.models._lists import Lists
from jaxrank.models._rows import log_prob_of_rows
from jaxrank.models.plackett_luce._distribution import Params, log_prob, sample
from jaxrank.models.plackett_luce._solver import estimate, information

MAX_COVARIANCE_ITEMS = 10_000
_BLOCK = 64


def fit(data: Rankings | ArrayLike, *, ties: str = "exact", penalty: ArrayLike = 0.0) -> Fit[Params]:
    """Estimate scores, centered to mean zero, from full, top-k, subset or tied rankings.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        ties: As in `log_prob`.
        penalty: Adds `penalty / 2 * sum(scores²)` to the summed loss, so that an estimate always exists.

    Raises:
        FitError: If some items never lost, never won or were never compared with the rest. Under tracing,
            the scores are NaN and `status` is `Status.NO_ESTIMATE`. Also if rounding hides a weak link
            between heavily weighted groups, which is `Status.NOT_CONVERGED`.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[3, 1]))
        >>> [round(score, 3) for score in result.params.scores.tolist()]
        [0.549, -0.549]
    """
    inputs.check_option(ties, "ties", luce.TIES)
    data, amount = as_rankings(data), inputs.as_array(penalty, "penalty")
    if amount.shape not in [(), data.weights.shape[:-1]]:
        raise ValueError(f"penalty must be one number per data set, but has shape {amount.shape}.")
    return _fit(ties, _known_ties(data), data, amount)._or_raise(PlackettLuceFit._explain)


class PlackettLuceFit(Fit[Params]):
    data: Rankings
    penalty: Array
    ties: str = eqx.field(static=True)

    @property
    def num_params(self) -> int:
        return self.data.num_items - 1

    def log_prob(self, data: Rankings | ArrayLike) -> Array:
        return log_prob_of_rows(functools.partial(log_prob, ties=self.ties), self.params, self.data, data)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Array:
        return sample(key, self.params.scores, shape=shape)

    @property
    def covariance(self) -> Array:
        if self.data.num_items > MAX_COVARIANCE_ITEMS:
            raise ValueError(
                f"standard errors need an m × m matrix and are limited to {MAX_COVARIANCE_ITEMS} items, but "
                f"there are {self.data.num_items}. Refit on resampled rows instead."
            )
        return _covariance(_known_ties(self.data), self)

    @property
    def standard_errors(self) -> Params:
        return Params(jnp.sqrt(jnp.diagonal(self.covariance, axis1=-2, axis2=-1)))

    def _describe(self) -> tuple[str, Sequence[str], Sequence[Sequence[Any]]]:
        size = self.data.num_items
        scores = np.asarray(self.params.scores)
        columns = {"item": self.data.names or range(size), "score": scores.tolist()}
        if size <= MAX_COVARIANCE_ITEMS:
            columns["standard error"] = self.standard_errors.scores.tolist()
        rows = list(zip(*columns.values(), strict=True))
        title = f"Plackett-Luce (ties={self.ties}, penalty={float(self.penalty):g})"
        return title, list(columns), [rows[i] for i in np.argsort(-scores, kind="stable")]

    def _explain(self) -> str:
        if self.status == Status.NO_ESTIMATE:
            return why_unlinked(self.data, self.ties, takes_penalty=True)
        if self.status == Status.INVALID_INPUT:
            return bad_amounts(self.penalty, "penalty")() or str(self.data.why_unusable())
        remedy = "Pass a larger penalty"
        if self.penalty.dtype != jnp.float64:
            remedy += ', or turn on 64-bit mode with jax.config.update("jax_enable_x64", True)'
        return f"Some items are linked so weakly, beside much heavier rows, that rounding hides their scores. {remedy}."


def _known_ties(data: Rankings) -> bool | None:
    """Whether any list has an inner tie, if that is concrete; data without one skip compiling the code for it."""
    return None if inputs.is_traced(flag := _has_inner_ties(data)) else bool(flag)


@jax.jit
def _has_inner_ties(data: Rankings) -> Array:
    return Lists.of(data).lineup.has_inner_ties()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(ties: str, tied: bool | None, data: Rankings, penalty: Array) -> PlackettLuceFit:
    penalty = jnp.broadcast_to(penalty, data.weights.shape[:-1]).astype(data.weights.dtype)
    scores, log_likelihood, status, num_steps = estimate(ties, tied, data, penalty)
    scores, log_likelihood = (spoil(x, has_estimate(status)) for x in (scores, log_likelihood))
    size = data.weights.sum(-1)
    return PlackettLuceFit(Params(scores), log_likelihood, status, num_steps, size, data, penalty, ties)


@functools.partial(jax.jit, static_argnums=0)
def _covariance(tied: bool | None, fits: PlackettLuceFit) -> Array:
    def of_one(fit: PlackettLuceFit) -> Array:
        size = fit.data.num_items
        hessian = information(fit.ties, tied, fit.data, fit.params.scores)
        # Pinning the best-known item removes the common shift; centering then undoes the choice.
        pin = jnp.argmax(jnp.diag(hessian))
        ground = jnp.zeros_like(hessian[0]).at[pin].set(hessian[pin, pin] + fit.penalty if size > 1 else 1)
        factor = _laplacian_cholesky(fit.penalty / size - hessian, ground)
        inverse = jax.scipy.linalg.cho_solve((factor, False), jnp.eye(size, dtype=hessian.dtype))
        inverse -= inverse.mean(0)
        return spoil(inverse - inverse.mean(1, keepdims=True), fit.converged)

    return over_leading(of_one, fits.status.ndim)(fits)


def _laplacian_cholesky(links: Array, ground: Array) -> Array:
    """The upper Cholesky factor of the matrix with `-links` off the diagonal, whose rows sum to `ground`.

    Subtracting from the diagonal would lose a weak link beside strong ones, so each pivot is summed
    from the links that remain, as in the GTH algorithm. Rows go in blocks to use matrix products.
    """
    size = len(ground)
    block = min(size, _BLOCK)
    extra = -size % block
    links = jnp.column_stack([jnp.pad(links, (0, extra)), jnp.pad(ground, (0, extra), constant_values=1)])
    columns = jnp.arange(links.shape[1])

    def add_block(factor: Array, start: Array) -> tuple[Array, None]:
        def eliminate(i: Array, rows: Array) -> Array:
            row = jnp.where(columns > start + i, rows[i], 0)
            root = jnp.sqrt(row.sum())
            rows += jnp.outer(lax.dynamic_slice_in_dim(row, start, block) / root, row / root)
            return rows.at[i].set(jnp.where(columns == start + i, root, -row / root))

        earlier = jnp.matmul(lax.dynamic_slice_in_dim(factor, start, block, 1).T, factor, precision="highest")
        rows = lax.fori_loop(0, block, eliminate, lax.dynamic_slice_in_dim(links, start, block) + earlier)
        return lax.dynamic_update_slice_in_dim(factor, rows, start, 0), None

    return lax.scan(add_block, jnp.zeros_like(links), jnp.arange(0, len(links), block))[0][:size, :size]
