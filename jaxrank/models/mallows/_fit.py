"""Maximum likelihood for the Mallows model."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import anywhere, over_leading
from jaxrank._core.checks import spoil
from jaxrank._core.counting import places, sort_keys
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.sums import Tally
from jaxrank.aggregate._kemeny import search
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference._fit import Fit, Status, has_estimate, status_of
from jaxrank.models._rows import log_prob_of_rows
from jaxrank.models.mallows import _kendall
from jaxrank.models.mallows._distribution import METRICS, Params, log_prob, sample

_BISECTIONS, _NEWTON_STEPS = 12, 3


def fit(data: Rankings | ArrayLike, *, metric: str = "kendall") -> "MallowsFit":
    """Estimate the center and concentration from full, top-k or tied rankings.

    The center is `aggregate.kemeny`'s, so beyond 16 items it is not proved best, and the fit's `optimal`
    is false. The concentration's standard error, AIC and BIC take the center as known.

    Raises:
        FitError: If no row disagrees with the center, so that the concentration is infinite.
        ValueError: If some row has missing items.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[1, 3]))
        >>> result.params.center.tolist(), round(float(result.params.concentration), 4)
        ([1, 0], 1.0986)
    """
    inputs.check_option(metric, "metric", METRICS)
    return _fit(as_rankings(data), metric=metric)._or_raise(MallowsFit._explain)


class MallowsFit(Fit[Params]):
    """Beside what every `Fit` has, `optimal` says whether the center is proved best."""

    optimal: Bool[Array, "*batch"]
    information: Float[Array, "*batch"]
    data: Rankings
    metric: str = eqx.field(static=True)

    @property
    def num_params(self) -> int:
        return 1

    def log_prob(self, data: Rankings | ArrayLike) -> Array:
        def of_rows(ranks: Array, *params: Array, where: Array | None = None, items: Array | None = None) -> Array:
            if items is not None:
                ranks, where = _spread(ranks, where, items, self.data.num_items)
            return log_prob(ranks, *params, where=where, metric=self.metric)

        return log_prob_of_rows(of_rows, self.params, self.data, data)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Array:
        return sample(key, *self.params, shape=shape, metric=self.metric)

    @property
    def covariance(self) -> Array:
        return spoil(1 / self.information, self.converged)[..., None, None]

    @property
    def standard_errors(self) -> Params:
        return Params(self.params.center * jnp.nan, jnp.sqrt(self.covariance[..., 0, 0]))

    def _describe(self) -> tuple[str, Sequence[str], Sequence[Sequence[Any]]]:
        center, concentration = self.params
        title = (
            f"Mallows (metric={self.metric}): concentration {concentration:.4g}, standard error "
            f"{self.standard_errors.concentration:.4g}, center optimal={bool(self.optimal)}"
        )
        names, ranks = self.data.names or range(len(center)), np.asarray(center)
        return title, ["item", "rank"], [(names[i], ranks[i]) for i in np.argsort(ranks)]

    def _explain(self) -> str:
        if self.status == Status.NO_ESTIMATE:
            return (
                "no row orders any pair against the center, so nothing bounds the concentration. "
                "aggregate.kemeny gives the center alone."
            )
        return self.data.why_unusable() or (
            "mallows.fit needs every item in every row. If the unlisted items lost, tie them last "
            '(unlisted="below"); if they were absent, use plackett_luce.fit.'
        )


def _spread(ranks: Array, where: Array | None, items: Array, num_items: int) -> tuple[Array, Array]:
    """Short lists as rows with a column for every item, and their mask."""
    columns = items if where is None else jnp.where(where, items, num_items)
    empty = jnp.full((*ranks.shape[:-1], num_items), -1, ranks.dtype)
    ranks = jnp.put_along_axis(empty, columns, ranks, axis=-1, inplace=False, mode="drop")
    return ranks, ranks != -1


@jax.jit(static_argnames="metric")
def _fit(data: Rankings, metric: str) -> MallowsFit:
    consensus, _ = search(data)
    size = data.weights.sum(-1)
    concentration, value, information = over_leading(_concentration, size.ndim)(data, consensus.cost)
    listed = data.ranks.shape[-1] if data.where is None else data.where.sum(-1)
    complete = jnp.all((listed == data.num_items) | (data.weights == 0), axis=-1)
    status = status_of(data.is_usable() & complete, consensus.cost > 0)
    center, concentration, value = (spoil(x, has_estimate(status)) for x in (consensus.ranks, concentration, value))
    num_steps = jnp.full_like(status, _BISECTIONS + _NEWTON_STEPS)
    params, optimal = Params(center, concentration), consensus.optimal & has_estimate(status)
    return MallowsFit(params, value, status, num_steps, size, optimal, information, data, metric)


def _concentration(data: Rankings, distance: Array) -> tuple[Array, Array, Array]:
    """The estimate for one data set, given its total distance, with the log-likelihood and information."""
    sizes, total = jnp.arange(1, data.num_items + 1), data.weights.sum()
    powers = _psi_powers(data) / total

    def loss(concentration: Array) -> Array:
        return concentration * distance / total + jnp.sum(powers * _kendall.log_psi(sizes, concentration))

    def slope(concentration: Array) -> Array:
        return jax.jvp(loss, (concentration,), (jnp.ones_like(concentration),))[1]

    def bisect(log_guess: Array, width: Array) -> tuple[Array, None]:
        return log_guess - jnp.sign(slope(jnp.exp(log_guess))) * width, None

    def newton(guess: Array, _: None) -> tuple[Array, Array]:
        gradient, curvature = jax.jvp(slope, (guess,), (jnp.ones_like(guess),))
        return jnp.maximum(guess - gradient / curvature, 0), curvature

    # The loss is convex. Bisection covers e^-19 to e^5, and Newton's steps also carry the derivatives.
    widths = 6 * 0.5 ** jnp.arange(_BISECTIONS, dtype=total.dtype)
    log_guess, _ = lax.scan(bisect, jnp.full_like(total, -7), widths)
    estimate, curvatures = lax.scan(newton, lax.stop_gradient(jnp.exp(log_guess)), length=_NEWTON_STEPS)
    return estimate, -total * loss(estimate), total * curvatures[-1]


def _psi_powers(data: Rankings) -> Array:
    """The likelihood divides by `psi(j)` this many times: once per row, less once per tie group of j or more."""
    size, weights = data.num_items, data.weights

    def with_ties() -> Array:
        keys = sort_keys(data.ranks, data.where)
        left = jnp.clip(_kendall.left_in_group(keys, place := places(keys)) - 1, 0, size - 1)
        stage = jnp.clip(keys.shape[1] - 1 - place, 0, size - 1)
        counts = jnp.where(left < stage, weights[:, None], 0)
        gained, lost = (Tally.of(ids, 1, size, row_axis=0).total(counts)[0] for ids in (stage, left))
        return gained - lost

    plain = are_permutations(inputs.to_int32(data.ranks)) & (data.where is None or data.where.all(-1))
    return lax.cond(anywhere(~plain), with_ties, lambda: jnp.full(size, weights.sum()))
