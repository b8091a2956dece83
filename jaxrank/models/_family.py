"""Maximum likelihood for any model with few enough parameters for a dense Hessian.

A `Family` says how a vector `x` of free parameters gives the likelihood. `fit_family` adds the rest: the solver,
the status and its message, stacks of data sets in bounded memory, standard errors, and derivatives.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core import inputs
from jaxrank._core.batching import anywhere, in_chunks, over_leading, stacked
from jaxrank._core.checks import bad_amounts, spoil, valid_amounts
from jaxrank._core.inputs import ArrayLike
from jaxrank.data import Rankings
from jaxrank.inference import _bfgs
from jaxrank.inference._fit import Fit, Status, has_estimate
from jaxrank.inference._summary import Table, parameter_table
from jaxrank.models._kinds import FULL, Known, has_full_row
from jaxrank.models._rows import log_prob_of_rows, widened

_FAR = 8.0

Objective = Callable[[Array], Array]

type Center = Any
"""A rank vector, or None in a model that has no center."""


class Estimate(NamedTuple):
    x: Array
    log_likelihood: Array
    status: Array
    num_steps: Array
    center: Center = None
    optimal: Array | None = None


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """A model with its static options. The methods see one data set."""

    num_items: int
    known: Known

    may_have_ridge: ClassVar[bool] = False
    """Whether short rows can leave a combination of the parameters undetermined, unknown to `exists`."""

    @property
    @abc.abstractmethod
    def title(self) -> str:
        """The summary's first line."""

    @abc.abstractmethod
    def log_prob(self, *args: Any, **kwargs: Any) -> Array:
        """The model's public function, with its options filled in. So is `sample`."""

    @abc.abstractmethod
    def sample(self, *args: Any, **kwargs: Any) -> Array: ...

    @abc.abstractmethod
    def params(self, x: Array, center: Center) -> Any:
        """The model's `Params`."""

    @abc.abstractmethod
    def likelihood(self, data: Rankings, center: Center) -> Objective:
        """The weighted log-likelihood as a function of `x`. What does not depend on `x` is computed once, here."""

    @abc.abstractmethod
    def start(self, data: Rankings) -> tuple[Array, Array]:
        """A first `x`, and a guess at the Hessian of the mean loss, which had better be too small than too large."""

    @property
    def lower(self) -> float:
        """The bound on every entry of `x`."""
        return -np.inf

    def covers(self, data: Rankings) -> Array:
        """Whether the rows are within the model's limits. If not, the status is `INVALID_INPUT`."""
        return jnp.array(True)

    def exists(self, data: Rankings) -> Array:
        """False if the structure of the data shows that, without a penalty, there is no estimate."""
        return jnp.array(True)

    def identified(self, data: Rankings, x: Array, center: Center) -> Array:
        """The entries of `x` that the data bear on. The others have no standard error and are not counted."""
        return jnp.ones(x.shape, bool)

    def num_params(self, data: Rankings, x: Array, center: Center) -> Array:
        return self.identified(data, x, center).sum(dtype=jnp.int32)

    def describe(self, fit: FamilyFit) -> Table:
        notes = [] if fit.optimal is None else [f"center optimal={bool(fit.optimal)}"]
        notes += [f"penalty={float(fit.penalty):g}"] if fit.penalty > 0 else []
        return parameter_table(", ".join([self.title, *notes]), fit, fit.data.names, self.num_items)

    def why_not_covered(self, data: Rankings) -> str:
        return "the rows are past this model's limits."

    def why_no_estimate(self, data: Rankings) -> str | None:
        """The cause and the remedy, where the model can name them. Host only."""
        return None

    def cells(self, data: Rankings) -> int:
        """Roughly the memory that one data set takes in the solver, in numbers."""
        return data.ranks.shape[-2] * self.num_items

    def squares(self, x: Array) -> Array:
        """What the penalty multiplies, times 2."""
        return jnp.sum(x**2)

    def loss(self, data: Rankings, penalty: Array, center: Center) -> Objective:
        """What the estimate minimizes, for each unit of weight."""
        likelihood, total = self.likelihood(data, center), lax.stop_gradient(data.weights.sum())
        return lambda x: (penalty / 2 * self.squares(x) - likelihood(x)) / total

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        """Not differentiated. If `needed` is false the result is discarded, so loops should not run."""
        return self.descend(self.loss(data, penalty, None), data, penalty, needed, *self.start(data))

    def descend(
        self,
        loss: Objective,
        data: Rankings,
        penalty: Array,
        needed: Array,
        start: Array,
        curvature: Array,
        to_beat: Array | float = -np.inf,
    ) -> Estimate:
        """The descent stops early if the penalized log-likelihood will not reach `to_beat`."""
        total = data.weights.sum()
        curvature += penalty / total * jnp.eye(len(start), dtype=start.dtype)
        x, value, status, num_steps = _bfgs.minimize(
            loss, start, curvature, least_share(data, penalty), self.lower, needed, -to_beat / total
        )
        return Estimate(x, penalty / 2 * self.squares(x) - total * value, status, num_steps)

    def covariance(self, data: Rankings, penalty: Array, center: Center, x: Array) -> Array:
        """Of `x`: the inverse of the observed information."""
        return (
            inverse_hessian(self.loss(data, penalty, center), x, self.identified(data, x, center)) / data.weights.sum()
        )


def fit_family(family: Family, data: Rankings, penalty: ArrayLike = 0.0) -> FamilyFit:
    amount = inputs.as_array(penalty, "penalty")
    if amount.shape not in [(), data.weights.shape[:-1]]:
        raise ValueError(f"penalty must be one number per data set, but has shape {amount.shape}.")
    return _fit(family, data, amount)._or_raise(FamilyFit._explain)


class FamilyFit(Fit[Any]):
    """Beside what every `Fit` has, `optimal` says whether the center, if there is one, is proved best."""

    optimal: Array | None
    free: Array
    """The family's `x`."""

    data: Rankings
    penalty: Array
    family: Family = eqx.field(static=True)
    num_identified: Array

    @property
    def num_params(self) -> Array:
        return self.num_identified

    def log_prob(self, data: Rankings | ArrayLike) -> Array:
        def of_rows(ranks: Array, *params: Array, where: Array | None = None, items: None = None) -> Array:
            return self.family.log_prob(ranks, *params, where=where)

        return log_prob_of_rows(of_rows, self.params, self.data, widened(data) if isinstance(data, Rankings) else data)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        return self.family.sample(key, *self.params, shape=shape)

    @property
    def covariance(self) -> Array:
        return _covariance(self._with_rows())

    def _describe(self) -> Table:
        return self.family.describe(self)

    def _explain(self) -> str:
        if self.status == Status.INVALID_INPUT:
            cause = bad_amounts(self.penalty, "penalty")() or self.data.why_unusable()
            return cause or self.family.why_not_covered(self.data)
        if self.penalty == 0 and (cause := self.family.why_no_estimate(self.data)):
            return cause
        if self.status == Status.NO_ESTIMATE:
            return "the likelihood keeps rising, or stays level, as some parameter grows. Pass a larger penalty."
        return (
            "The likelihood is so nearly level in some direction that rounding hides its maximum. Pass a larger "
            'penalty, or turn on 64-bit mode with jax.config.update("jax_enable_x64", True).'
        )


def least_share(data: Rankings, penalty: Array | float = 0.0) -> Array:
    """The smallest positive weight of a row or the penalty, over the rows' total."""
    amounts = jnp.append(data.weights, penalty)
    return jnp.min(amounts, where=amounts > 0, initial=jnp.inf) / data.weights.sum()


def reweighted(data: Rankings, weights: Array) -> Rankings:
    return eqx.tree_at(lambda data: data.weights, data, weights)


def inverse_hessian(function: Objective, x: Array, free: Array) -> Array:
    """Over the free entries, and 0 elsewhere. One column at a time takes no more memory than a gradient."""
    identity, block = jnp.eye(len(x), dtype=x.dtype), free & free[:, None]
    if len(x) == 0:
        return identity
    hessian = lax.map(jax.linearize(jax.grad(function), x)[1], identity)
    factor = jnp.linalg.cholesky(jnp.where(block, hessian, identity))
    return jnp.where(block, jax.scipy.linalg.cho_solve((factor, True), identity), 0)


def _in_turn(function: Callable[..., Any], cells: int, *stack: Any, num_axes: int) -> Any:
    """Map over a stack of data sets and any `vmap` around it, a few at a time."""

    def of_chunk(*chunk: Any) -> Any:
        if len(jax.tree.leaves(chunk)[0]) > 1:
            return jax.vmap(function)(*chunk)
        return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], chunk)))

    return stacked(in_chunks(of_chunk, cells), *stack, num_axes=num_axes)


@functools.partial(jax.jit, static_argnums=0)
def _fit(family: Family, data: Rankings, penalty: Array) -> FamilyFit:
    penalty = jnp.broadcast_to(penalty, data.weights.shape[:-1]).astype(data.weights.dtype)
    x, value, status, num_steps, center, optimal = _estimate(family, data, penalty)
    found = has_estimate(status)
    params, value = jax.tree.map(
        lambda leaf: spoil(leaf, found), (over_leading(family.params, penalty.ndim)(x, center), value)
    )
    count = over_leading(family.num_params, penalty.ndim)(data, x, center)
    optimal = None if optimal is None else optimal & found
    return FamilyFit(params, value, status, num_steps, data.weights.sum(-1), optimal, x, data, penalty, family, count)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _estimate(family: Family, data: Rankings, penalty: Array) -> Estimate:
    def solve(data: Rankings, penalty: Array) -> Estimate:
        valid = data.is_usable() & valid_amounts(penalty) & family.covers(data)
        exists = (penalty > 0) | family.exists(data)
        result = family.solve(data, penalty, valid & exists)
        status = jnp.where(exists, result.status, int(Status.NO_ESTIMATE))
        if family.may_have_ridge and family.known[1] > FULL:
            # A full row rules a ridge out, except far from 0, where the likelihood may rise by less than rounding.
            doubt = ~has_full_row(data) | jnp.any(jnp.abs(result.x) > _FAR)
            doubt &= valid & (status == int(Status.CONVERGED)) & (penalty == 0)
            checked = lax.cond(anywhere(doubt), lambda: _ridge_status(family, data, result), lambda: status)
            status = jnp.where(doubt, checked, status)
        return result._replace(status=jnp.where(valid, status, int(Status.INVALID_INPUT)))

    return _in_turn(solve, family.cells(data), data, penalty, num_axes=penalty.ndim)


def _ridge_status(family: Family, data: Rankings, at: Estimate) -> Array:
    """The solver never moves along a ridge, and so cannot see one. The Hessian can."""
    free = family.identified(data, at.x, at.center) & (at.x > family.lower)
    inverse = inverse_hessian(family.loss(data, jnp.zeros((), at.x.dtype), at.center), at.x, free)
    return _bfgs.verdict(inverse.diagonal().max(initial=0), least_share(data))


@_estimate.defjvp
def _(family: Family, primals: tuple, tangents: tuple) -> tuple[Estimate, Estimate]:
    """The implicit function theorem: `x` moves so that the gradient stays zero, unless it is at its bound."""

    def move(at: Estimate, data: Rankings, penalty: Array, *changes: Array) -> Sequence[Array]:
        def gradient(weights: Array, penalty: Array) -> Array:
            return jax.grad(family.loss(reweighted(data, weights), penalty, at.center))(at.x)

        def log_likelihood(weights: Array, x: Array) -> Array:
            return family.likelihood(reweighted(data, weights), at.center)(x)

        free = family.identified(data, at.x, at.center) & (at.x > family.lower)
        inverse = inverse_hessian(family.loss(data, penalty, at.center), at.x, free)
        shift = -jnp.sum(inverse * jax.jvp(gradient, (data.weights, penalty), changes)[1], axis=1)
        gain = jax.jvp(log_likelihood, (data.weights, at.x), (changes[0], shift))[1]
        return [spoil(change, at.status == int(Status.CONVERGED)) for change in (shift, gain)]

    result = _estimate(family, *primals)
    shift, gain = over_leading(move, primals[1].ndim)(result, *primals, tangents[0].weights, tangents[1])
    constant = jax.tree.map(lambda x: np.zeros(x.shape, jax.dtypes.float0), result)
    return result, constant._replace(x=shift, log_likelihood=gain)


def _covariance_of_one(fit: FamilyFit) -> Array:
    family, center = fit.family, getattr(fit.params, "center", None)

    def continuous(x: Array) -> Array:
        leaves = family.params(x, center)
        return jnp.concatenate([x[:0], *(leaf.ravel() for leaf in leaves if eqx.is_inexact_array(leaf))])

    slopes = jax.jacfwd(continuous)(fit.free)
    covariance = family.covariance(fit.data, fit.penalty, center, fit.free)
    covariance = jnp.linalg.multi_dot([slopes, covariance, slopes.T], precision="highest")
    known = fit.converged & jnp.isfinite(continuous(fit.free))
    known &= jnp.all(family.identified(fit.data, fit.free, center) | (slopes == 0), axis=1)
    return spoil(covariance, known & known[:, None])


@jax.custom_jvp
def _covariance_in_turn(fits: FamilyFit) -> Array:
    return _in_turn(_covariance_of_one, fits.family.cells(fits.data), fits, num_axes=fits.status.ndim)


@_covariance_in_turn.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return jax.jvp(over_leading(_covariance_of_one, primals[0].status.ndim), primals, tangents)


_covariance = jax.jit(_covariance_in_turn)
