"""What every `fit` returns."""

import abc
import contextlib
import enum
import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from jaxrank._core.checks import first_row
from jaxrank._core.inputs import is_traced
from jaxrank.inference._summary import Table, format_table


class FitError(ValueError):
    """No finite estimate exists, or the solver did not find it."""


class Status(enum.IntEnum):
    """The values of `Fit.status`. Under `NO_ESTIMATE` and `INVALID_INPUT` the estimates are NaN."""

    CONVERGED = 0
    NOT_CONVERGED = 1
    NO_ESTIMATE = 2
    INVALID_INPUT = 3


def status_of(valid: Array, exists: Array | bool = True, converged: Array | bool = True) -> Array:
    conditions = jnp.broadcast_arrays(valid, exists, converged)
    failures = [Status.INVALID_INPUT, Status.NO_ESTIMATE, Status.NOT_CONVERGED]
    return jnp.select([~held for held in conditions], [jnp.int32(status) for status in failures])


def has_estimate(status: Array) -> Array:
    return status <= int(Status.NOT_CONVERGED)


class Fit[Params](eqx.Module):
    """A fitted model, which remembers its data and options. It is a pytree, and `vmap` stacks it.

    Attributes:
        params: The estimates: a NamedTuple, or a module for ordinal fits.
        log_likelihood: Summed over the rows with their weights, without any penalty.
        status: A `Status`, as an integer.
        num_steps: How many steps the solver took.
        num_observations: The total weight of the rows.
    """

    params: Params
    log_likelihood: Float[Array, "*batch"]
    status: Int32[Array, "*batch"]
    num_steps: Int32[Array, "*batch"]
    num_observations: Float[Array, "*batch"]

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        return self.status == int(Status.CONVERGED)

    @property
    def num_failed(self) -> Int32[Array, ""]:
        """How many fits of a stack, such as `bootstrap`'s, have no estimate or did not converge."""
        return jnp.sum(~self.converged, dtype=jnp.int32)

    @property
    @abc.abstractmethod
    def num_params(self) -> int | Array:
        """The number of free continuous parameters."""

    @property
    def aic(self) -> Float[Array, "*batch"]:
        return 2 * self.num_params - 2 * self.log_likelihood

    @property
    def bic(self) -> Float[Array, "*batch"]:
        return self.num_params * jnp.log(self.num_observations) - 2 * self.log_likelihood

    @property
    @abc.abstractmethod
    def covariance(self) -> Float[Array, "*batch p p"]:
        """The inverse observed information of the continuous `params`, flattened in order. Computed on access."""

    @property
    def standard_errors(self) -> Params:
        """Shaped like `params` and computed on access. A discrete parameter, such as a center, gets NaN."""
        return _shaped_like(self.params, self.covariance)

    @abc.abstractmethod
    def log_prob(self, *data: Any) -> Array:
        """The log-probability of each row of new data under the fitted model, without its weight."""

    @abc.abstractmethod
    def sample(self, key: Array, *args: Any, **kwargs: Any) -> Array:
        """Draws from the fitted model."""

    def summary(self) -> str:
        """A table for people to read. Host only."""
        if self._with_rows().status.ndim:
            raise ValueError("summary describes one fit; pick it with jax.tree.map(lambda x: x[i], fit).")
        status = Status(int(self.status)).name.lower().replace("_", " ")
        title, header, rows = self._describe()
        facts = f"{float(self.num_observations):.10g} observations, log-likelihood {self.log_likelihood:.2f}"
        with contextlib.suppress(NotImplementedError):
            facts += f", AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        heading, *notes = title.strip().split("\n")
        return "\n".join([heading, f"{facts}, {status}", *notes, "", *format_table(header, rows)]).rstrip()

    @abc.abstractmethod
    def _describe(self) -> Table:
        """The summary's title, column names and rows."""

    def _with_rows(self) -> Self:
        """This fit, for what needs its data."""
        data = getattr(self, "data", None)
        if data is not None and data.weights.shape[-1] == 0:
            raise ValueError(
                "bootstrap draws keep no rows, so they have no standard errors of their own. Use the spread of their "
                "params, or let the function that you bootstrap return the standard errors."
            )
        return self

    def _or_raise(self, explain: Callable[[Self], str]) -> Self:
        """This fit, unless it is concrete and failed; `explain` says why a single fit has no estimate."""
        if is_traced(self.status) or not (failed := np.asarray(self.status) != Status.CONVERGED).any():
            return self
        index, _ = first_row(failed, "")
        fit = jax.tree.map(lambda x: x[index], jax.lax.stop_gradient(self))
        prefix = f"data set {list(index)}: " if index else ""
        if fit.status == Status.NOT_CONVERGED:
            raise FitError(f"{prefix}the solver did not converge in {fit.num_steps} steps. {explain(fit)}")
        if fit.status == Status.NO_ESTIMATE:
            raise FitError(f"{prefix}no finite estimate exists: {explain(fit)}")
        raise ValueError(prefix + explain(fit))


@jax.jit
def _shaped_like(params: Any, covariance: Array) -> Any:
    errors, batch = jnp.sqrt(jnp.diagonal(covariance, axis1=-2, axis2=-1)), covariance.shape[:-2]
    leaves, structure = jax.tree.flatten(params)
    sizes = [math.prod(x.shape[len(batch) :]) * eqx.is_inexact_array(x) for x in leaves]
    parts = jnp.split(errors, np.cumsum(sizes), axis=-1)
    pairs = zip(leaves, parts, strict=False)
    return jax.tree.unflatten(structure, [part.reshape(x.shape) if part.size else x * jnp.nan for x, part in pairs])
