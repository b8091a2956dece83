"""Maximum likelihood for the saturated model: counting, or the EM algorithm for incomplete rankings."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.checks import spoil
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.sums import Tally
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference._fit import Fit, status_of
from jaxrank.inference._summary import Table
from jaxrank.models._enumeration import MAX_LISTED_ITEMS, distinct_rows, listed
from jaxrank.models._family import Center, Estimate, Family, Objective, fit_family
from jaxrank.models._kinds import FULL, by_kind, keys_of, kinds, known_kind
from jaxrank.models._rows import widened
from jaxrank.models.saturated._distribution import Params, lexicographic_index, log_prob, sample

MAX_DENSE_ITEMS = 6
"""For what needs a matrix with `m!` columns: incomplete rows, standard errors and derivatives."""

_MAX_STEPS = 100_000
_SHOWN = 24


def fit(data: Rankings | ArrayLike) -> Fit[Params]:
    """Estimate the logits as log-probabilities. That of a ranking which completes no row is -inf.

    Incomplete rows, standard errors and derivatives need `m <= 6`. Where incomplete rows cannot tell some rankings
    apart, those share their probability, the standard errors are NaN, and AIC counts only what such rows identify.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[3, 1]))
        >>> jnp.exp(result.params.logits).round(2).tolist()
        [0.75, 0.25]
    """
    data = as_rankings(data)
    if data.num_items > MAX_LISTED_ITEMS:
        raise ValueError(
            f"saturated has m! parameters and is limited to {MAX_LISTED_ITEMS} items, but there are "
            f"{data.num_items}. Use babington_smith."
        )
    data = widened(data)
    return fit_family(_Family(data.num_items, known_kind(data.ranks, data.where)), data)


class _Family(Family):
    """`x` holds the roots of the probabilities, in which the likelihood is smooth also at probability 0."""

    title = "Saturated"
    log_prob = staticmethod(log_prob)
    sample = staticmethod(sample)

    def params(self, x: Array, center: Center) -> Params:
        return Params(jnp.where(x > 0, 2 * jnp.log(jnp.where(x > 0, x, 1)), -jnp.inf) - jnp.log(jnp.sum(x**2)))

    def likelihood(self, data: Rankings, center: Center) -> Objective:
        def total(weights: Array, masses: Array) -> Array:
            return jnp.sum(weights * jnp.log(jnp.where(masses > 0, masses, 1)))

        def of_any(probabilities: Array) -> Array:
            completions, weights = self._rows(data)
            return total(weights, jnp.matmul(completions, probabilities, precision="highest"))

        def of_roots(x: Array) -> Array:
            p = x**2 / jnp.sum(x**2)
            return self._by_kind(data, lambda: total(self._counts(data), p), lambda: of_any(p))

        return of_roots

    def loss(self, data: Rankings, penalty: Array, center: Center) -> Objective:
        if self.num_items > MAX_DENSE_ITEMS:
            raise ValueError(f"the saturated fit has standard errors and derivatives up to {MAX_DENSE_ITEMS} items.")
        plain, ridge = super().loss(data, penalty, center), _ridge(penalty.dtype)
        # The added terms move no estimate. They give curvature to the length of x and to what is not identified.
        return lambda x: plain(x) + (jnp.sum(x**2) - 1) ** 2 / 2 + ridge / 2 * jnp.sum((x - lax.stop_gradient(x)) ** 2)

    def covariance(self, data: Rankings, penalty: Array, center: Center, x: Array) -> Array:
        covariance = super().covariance(data, penalty, center, x)
        return spoil(covariance, jnp.trace(covariance) * data.weights.sum() * _ridge(x.dtype) < 0.3)

    def start(self, data: Rankings) -> tuple[Array, Array]:
        size = math.factorial(self.num_items)
        return jnp.full(size, size**-0.5, data.weights.dtype), 4 * jnp.eye(size, dtype=data.weights.dtype)

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        def counted() -> tuple[Array, Array, Array]:
            return self._counts(data) / data.weights.sum(), jnp.array(True), jnp.int32(0)

        def imputed() -> tuple[Array, Array, Array]:
            completions, weights = self._rows(data)
            return _expectation_maximization(completions, weights / weights.sum(), self.start(data)[0] ** 2, needed)

        probabilities, converged, num_steps = self._by_kind(data, counted, imputed)
        x = jnp.sqrt(probabilities)
        return Estimate(x, self.likelihood(data, None)(x), status_of(jnp.array(True), True, converged), num_steps)

    def num_params(self, data: Rankings, x: Array, center: Center) -> Array:
        """The rank of all the rows that are shaped like these, whichever items they name, less one."""

        def rank() -> Array:
            completions, weights = self._rows(data)
            rows = completions * jnp.where(weights > 0, lax.rsqrt(completions.sum(1)), 0)[:, None]
            overlaps, quotients = jnp.matmul(rows.T, rows, precision="highest"), _quotients(self.num_items)
            spectrum = jnp.linalg.eigvalsh(jnp.zeros_like(x).at[quotients].add(overlaps)[quotients])
            return jnp.sum(spectrum > 10 * jnp.finfo(x.dtype).eps * spectrum[-1], dtype=jnp.int32)

        data, x = lax.stop_gradient((data, x))
        return self._by_kind(data, lambda: jnp.int32(len(x)), rank) - 1

    def covers(self, data: Rankings) -> Array:
        return (self.num_items <= MAX_DENSE_ITEMS) | jnp.all((kinds(keys_of(data)) == FULL) | (data.weights == 0))

    def why_not_covered(self, data: Rankings) -> str:
        return f"beyond {MAX_DENSE_ITEMS} items saturated.fit takes only full rankings. Use babington_smith."

    def cells(self, data: Rankings) -> int:
        return super().cells(data) + math.factorial(self.num_items)

    def describe(self, fit: Any) -> Table:
        probabilities, names = np.exp(fit.params.logits), fit.data.names or [str(i) for i in range(self.num_items)]
        likeliest = np.argsort(-probabilities, kind="stable")[:_SHOWN]
        orders = [" > ".join(names[i] for i in np.argsort(ranks)) for ranks in listed(self.num_items)[likeliest]]
        title = f"Saturated: the {len(orders)} likeliest of {len(probabilities)} orders"
        return title, ["order", "probability"], list(zip(orders, probabilities[likeliest].tolist(), strict=True))

    def _by_kind(self, data: Rankings, full: Any, incomplete: Any) -> Any:
        return (
            full() if self.num_items > MAX_DENSE_ITEMS else by_kind(keys_of(data), self.known, FULL, full, incomplete)
        )

    def _counts(self, data: Rankings) -> Array:
        tally = Tally.of(lexicographic_index(keys_of(data)), 1, math.factorial(self.num_items), row_axis=0)
        return tally.total(data.weights)[0]

    def _rows(self, data: Rankings) -> tuple[Array, Array]:
        completions, weights = distinct_rows(keys_of(data), data.weights)
        return completions.astype(weights.dtype), weights


def _expectation_maximization(
    completions: Array, shares: Array, start: Array, needed: Array
) -> tuple[Array, Array, Array]:
    """No probability grows by more than the mean log-likelihood falls short of its maximum, which is the test."""
    tolerance = float(jnp.finfo(start.dtype).eps) ** 0.7

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        probabilities, _, count = state
        masses = jnp.matmul(completions, probabilities, precision="highest")
        growth = jnp.matmul(jnp.where(shares > 0, shares / masses, 0), completions, precision="highest")
        return probabilities * growth, growth.max() < 1 + tolerance, count + 1

    state = start, jnp.array(False), jnp.int32(0)
    return lax.while_loop(lambda state: needed & ~state[1] & (state[2] < _MAX_STEPS), step, state)


def _ridge(dtype: jnp.dtype) -> float:
    return float(jnp.finfo(dtype).eps) ** 0.6


@functools.cache
def _quotients(num_items: int) -> np.ndarray:
    """`[r, s]` is the index of `r * inverse(s)`, which relabeling the items leaves unchanged."""
    full, digits = listed(num_items), num_items ** np.arange(num_items)[::-1]
    return np.searchsorted(full @ digits, full[:, np.argsort(full)] @ digits).astype(np.int32)
