"""Maximum likelihood for the generalized Mallows model."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.counting import is_observed
from jaxrank._core.indexing import scatter
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.subsets import best_ranks, subset_table
from jaxrank._core.sums import Tally
from jaxrank.aggregate._kemeny import MAX_EXACT_ITEMS, search
from jaxrank.data._pairs import pair_counts
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.inference import Fit
from jaxrank.models._center_search import CenteredFamily
from jaxrank.models._family import Center, Estimate, Objective, fit_family
from jaxrank.models._kinds import FULL, by_kind, has_full_row, keys_of, kinds, known_kind
from jaxrank.models._rows import widened
from jaxrank.models._stagewise import MAX_INCOMPLETE_ITEMS
from jaxrank.models.generalized_mallows._distribution import Form, Params, form, log_normalizers, log_psis, sizes

MAX_ITEMS = 1000


def fit(data: Rankings | ArrayLike, *, by: str = "stage", penalty: ArrayLike = 0.0) -> Fit[Params]:
    """Estimate the center and the concentrations, which are 0 or more, from rankings of any kind.

    The center is proved best, and the fit's `optimal` true, up to 5 items; with `by="item"`, full rankings and no
    penalty, up to 16. A concentration that no row bears on, such as that of a stage past the end of every top-k
    list, is 0 with a NaN standard error, and AIC does not count it.

    Args:
        data: A `Rankings`, or a bare `[n, m]` array of ranks.
        by: As in `log_prob`.
        penalty: Adds `penalty / 2 * sum(concentrations²)` to the summed loss, so that an estimate always exists.

    Raises:
        FitError: If some count is 0 in every row, so that its concentration is infinite, or the rows are too short
            to tell the concentrations apart.
    """
    chosen, data = form(by), as_rankings(data)
    if data.num_items > MAX_ITEMS:
        raise ValueError(
            f"generalized_mallows.fit is limited to {MAX_ITEMS} items, but there are {data.num_items}. Use mallows.fit."
        )
    data = widened(data)
    return fit_family(_Family(data.num_items, known_kind(data.ranks, data.where), chosen), data, penalty)


@dataclasses.dataclass(frozen=True)
class _Family(CenteredFamily):
    form: Form
    lower = 0.0
    may_have_ridge = True

    @property
    def title(self) -> str:
        return f"Generalized Mallows (by={'stage' if self.form.by_stage else 'item'})"

    def log_prob(self, ranks: Array, *params: Array, where: Array | None = None) -> Array:
        return self.form.verbs().log_prob(ranks, where, *params)

    def sample(self, key: Array, *params: Array, shape: Any) -> Array:
        return self.form.verbs().sample(key, shape, *params)

    def params(self, x: Array, center: Center) -> Params:
        return Params(center, x)

    def statistics(self, ranks: Array, center: Array) -> Array:
        return self.form.counts(ranks, center)[0]

    def likelihood(self, data: Rankings, center: Center) -> Objective:
        keys, weights, size = keys_of(data), data.weights, self.num_items
        counts, open_values = self.form.counts(keys, center)
        totals = jnp.sum(weights[:, None] * counts, axis=0)
        weighing = jnp.where(open_values < sizes(size), weights[:, None], 0)
        tied = not self.form.by_stage and self.known[1] > FULL
        if tied:  # The weight of the rows that leave each count each number of values.
            cells = jnp.arange(size - 1) * size + jnp.minimum(open_values, size) - 1
            ties = Tally.of(cells, 1, size**2, row_axis=0).total(weighing)[0].reshape(size, size)[:-1]

        def closed_form(x: Array) -> Array:
            value = -jnp.sum(totals * x + weighing.sum(0) * log_normalizers(x))
            return value + jnp.sum(ties * log_psis(jnp.arange(1, size + 1), x[:, None])) if tied else value

        def of_any(x: Array) -> Array:
            return jnp.sum(weights * self.form.by_subsets(keys, center, x))

        if size > MAX_INCOMPLETE_ITEMS:
            return closed_form
        return lambda x: by_kind(keys, self.known, self.form.closed_up_to, lambda: closed_form(x), lambda: of_any(x))

    def start(self, data: Rankings) -> tuple[Array, Array]:
        """A guess from how far apart the rows are, with the counts' variances there."""
        shares, values = pair_counts(data) / data.weights.sum(), sizes(self.num_items).astype(data.weights.dtype)
        disputed = jnp.minimum(shares, shares.T).sum() / 2 / max(self.num_items - 1, 1) + 0.01
        x = jnp.log1p(1 / disputed) / 2 + 0 * values
        return x, jnp.diag(jnp.minimum(disputed * (1 + disputed), (values**2 - 1) / 12))

    def first_center(self, data: Rankings, penalty: Array) -> tuple[Array, Array]:
        if self.form.by_stage or self.num_items > MAX_EXACT_ITEMS or self.known[0] > FULL:
            return search(data)[0].ranks, jnp.array(False)
        full = jnp.all((kinds(keys_of(data)) == FULL) | (data.weights == 0))
        return _best_center_by_item(pair_counts(data) / data.weights.sum()), full & (penalty == 0)

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        found = super().solve(data, penalty, needed)
        return found._replace(x=jnp.where(self.identified(data, found.x, found.center), found.x, 0))

    def identified(self, data: Rankings, x: Array, center: Center) -> Array:
        keys = keys_of(data)
        if self.form.by_stage:
            ordered = sizes(self.num_items) > jnp.sum(keys == keys.max(1, keepdims=True), 1, keepdims=True)
        else:
            by_center = scatter(keys, jnp.broadcast_to(center, keys.shape))
            ordered = (lax.cummax(by_center, 1, reverse=True) > lax.cummin(by_center, 1, reverse=True))[:, :-1]
        observed = is_observed(keys)
        compares = jnp.any(observed & (keys < keys.max(1, keepdims=True)), 1, keepdims=True)
        return jnp.any((ordered | ~observed.all(1, keepdims=True)) & compares & (data.weights[:, None] > 0), axis=0)

    def covers(self, data: Rankings) -> Array:
        return jnp.all(self.form.covers(keys_of(data)) | (data.weights == 0))

    def why_not_covered(self, data: Rankings) -> str:
        return self.form.limit

    def why_no_estimate(self, data: Rankings) -> str:
        part = "at some stage" if self.form.by_stage else "about some item"
        other = "" if has_full_row(data) else ", or they are too short to tell the concentrations apart"
        return (
            f"the rows all but agree with the center {part}, so nothing bounds that concentration{other}. "
            "Pass penalty=1.0 to shrink the concentrations, or use mallows.fit."
        )


def _best_center_by_item(shares: Array) -> Array:
    """For full rankings, a count's mean depends only on its item and the set behind it, so the subset DP is exact."""

    def step(members: Array) -> Array:
        mean = jnp.matmul(shares.T, members.astype(shares.dtype), precision="highest")
        size = jnp.maximum(members.sum(0), 1).astype(shares.dtype)

        def bisect(log_rate: Array, width: Array) -> tuple[Array, None]:
            rate = jnp.exp(log_rate)
            expected = 1 / jnp.expm1(rate) - size / jnp.expm1(size * rate)
            expected = jnp.where(size * rate < 0.1, (size - 1) / 2 - (size**2 - 1) / 12 * rate, expected)
            return log_rate + jnp.sign(expected - mean) * width, None

        widths = 7 * 0.5 ** jnp.arange(14, dtype=shares.dtype)
        rate = jnp.exp(lax.scan(bisect, jnp.full_like(mean, -10), widths)[0])
        return -rate * mean - log_psis(size, rate)

    return best_ranks(subset_table(step, len(shares), jnp.max, shares.dtype), step)
