"""Maximum likelihood for the Mallows model."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank._core.checks import report
from jaxrank._core.counting import places
from jaxrank._core.inputs import ArrayLike
from jaxrank._core.sums import Tally
from jaxrank.aggregate import _center
from jaxrank.data._pairs import pair_counts
from jaxrank.data._rankings import Rankings, as_rankings
from jaxrank.distances._metrics import measure
from jaxrank.inference._fit import Status, status_of
from jaxrank.models._center_search import MAX_CLIMBING_ITEMS, MAX_EXHAUSTIVE_ITEMS, CenteredFamily
from jaxrank.models._enumeration import distinct_rows, listed
from jaxrank.models._family import Estimate, FamilyFit, Objective, _in_turn, fit_family
from jaxrank.models._kinds import FULL, TIED, keys_of
from jaxrank.models._rows import widened
from jaxrank.models.mallows import _histogram, _kendall, _likelihood
from jaxrank.models.mallows._concentration import minimize
from jaxrank.models.mallows._distribution import Params, log_prob, sample
from jaxrank.models.mallows._incomplete import methods
from jaxrank.models.mallows._metrics import METRICS, check_metric
from jaxrank.models.mallows._sweep import sweep

# On incomplete rows the search starts from the center under a like metric, where that is cheap.
_STARTS = {"euclidean": "spearman", "chebyshev": "spearman", "cayley": "hamming", "ulam": "kendall"}


def fit(data: Rankings | ArrayLike, *, metric: str = "kendall") -> FamilyFit:
    """Estimate the center and concentration from full, top-k, tied or subset rankings, within `log_prob`'s limits.

    On full rankings, and under Kendall's distance on tied ones, the center is `aggregate.center`'s. On other
    rows every center is tried up to 5 items, and beyond that a local search climbs the likelihood. The fit's
    `optimal` says whether the center is proved best. The standard error, AIC and BIC take it as known.

    Raises:
        FitError: If one ranking agrees with every row, so that the concentration is infinite.

    Example:
        >>> result = fit(Rankings([[0, 1], [1, 0]], weights=[1, 3]))
        >>> result.params.center.tolist(), round(float(result.params.concentration), 4)
        ([1, 0], 1.0986)
    """
    data = as_rankings(data)
    check_metric(metric, data.num_items)
    _center.check_size(metric, data.num_items)
    data = widened(data)
    family = _Family(data.num_items, _likelihood.known_rows(data.ranks, data.where), metric)
    if family.known[0] > _likelihood.highest_kind(metric, data.num_items):  # Refuse before the solver is compiled.
        report((None, _covers(family, data)), data.why_unusable, lambda: family.why_not_covered(data))
    return fit_family(family, data)


@dataclasses.dataclass(frozen=True)
class _Family(CenteredFamily):
    metric: str

    @property
    def title(self) -> str:
        return f"Mallows (metric={self.metric})"

    @property
    def lower(self) -> float:
        return 0.0

    def log_prob(self, *args: Any, **kwargs: Any) -> Array:
        return log_prob(*args, metric=self.metric, **kwargs)

    def sample(self, *args: Any, **kwargs: Any) -> Array:
        return sample(*args, metric=self.metric, **kwargs)

    def params(self, x: Array, center: Array) -> Params:
        return Params(center, x[0])

    def statistics(self, ranks: Array, center: Array) -> Array:
        return measure(self.metric, ranks, center, None)[0][:, None]

    def likelihood(self, data: Rankings, center: Array) -> Objective:
        def total(x: Array) -> Array:
            rows, _ = _likelihood.log_prob(self.metric, self.known, data.ranks, data.where, center, x[0])
            return jnp.sum(data.weights * rows)

        return total

    def start(self, data: Rankings) -> tuple[Array, Array]:
        return jnp.zeros(1, data.weights.dtype), jnp.ones((1, 1), data.weights.dtype)

    def descend(
        self, loss: Objective, data: Rankings, penalty: Array, needed: Array, start: Array, *_: Any, **__: Any
    ) -> Estimate:
        end = minimize(lambda x: loss(x[None]), start[0], needed)
        status = status_of(jnp.array(True), converged=end.settled)
        return Estimate(end.x[None], -data.weights.sum() * end.value, status, end.num_steps)

    def covers(self, data: Rankings) -> Array:
        return self._kind(data) <= _likelihood.highest_kind(self.metric, self.num_items)

    def why_not_covered(self, data: Rankings) -> str:
        return _likelihood.limit_message(self.metric, self.num_items)

    def why_no_estimate(self, data: Rankings) -> str | None:
        if _disagree(data):
            return None
        return (
            "one ranking agrees with every row, so nothing bounds the concentration. "
            "aggregate.center gives the center alone."
        )

    def first_center(self, data: Rankings, penalty: Array) -> tuple[Array, Array]:
        return _center.solve(_STARTS.get(self.metric, self.metric), None, data)[0].ranks, jnp.array(False)

    def _try_all(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        full, total = jnp.asarray(listed(self.num_items)), data.weights.sum()
        distances = jax.vmap(self.statistics, (None, 0))(full, full)[..., 0].astype(total.dtype)
        levels = jnp.unique(distances[0], size=_histogram.num_distances(self.num_items), fill_value=-1)
        rows = distinct_rows(keys_of(data), data.weights)

        def profile(center: Array, distances: Array) -> Estimate:
            likelihood = _histogram.likelihood(*rows, distances, levels)
            found = self.descend(lambda x: -likelihood(x) / total, data, penalty, needed, *self.start(data))
            return found._replace(center=center, optimal=jnp.array(True))

        results = jax.vmap(profile)(full, distances)
        return jax.tree.map(lambda x: x[jnp.argmax(results.log_likelihood)], results)

    def _climb(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        """Fit the concentration and sweep over the center's moves in turn, until a sweep makes none."""
        (start, curvature), (first, optimal) = self.start(data), self.first_center(data, penalty)

        def refit(state: tuple[Estimate, Array, Array]) -> tuple[Estimate, Array, Array]:
            last, center, _ = state
            found = self.descend(self.loss(data, penalty, center), data, penalty, needed, last.x, curvature)
            moved = center if self.num_items > MAX_CLIMBING_ITEMS else self._sweep(data, center, found.x[0])
            found = found._replace(center=center, num_steps=last.num_steps + found.num_steps)
            return found, moved, jnp.any(moved != center)

        state = Estimate(start, jnp.zeros_like(penalty), jnp.int32(0), jnp.int32(0), first), first, needed
        return lax.while_loop(lambda state: state[2], refit, state)[0]._replace(optimal=optimal)

    def _sweep(self, data: Rankings, center: Array, concentration: Array) -> Array:
        # At concentration 0 all centers would be equally good.
        arguments = (
            keys_of(data),
            data.weights,
            center,
            jnp.where(concentration > 0, concentration, len(center) ** -2.0),
        )
        options = methods(self.metric, self.num_items)
        paths = {top: functools.partial(sweep, method, *arguments) for top, method in options.items()}
        return _likelihood.cheapest(paths, self.known, self._kind(data))

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        """Up to some kind of row, the likelihood depends on the center only through its total distance."""
        simple = TIED if self.metric == "kendall" else FULL
        highest = min(self.known[1], _likelihood.highest_kind(self.metric, self.num_items))
        if highest <= simple:
            return self._by_distance(data)
        others = self._kind(data) > simple
        if self.known[0] > simple:
            return self._by_search(data, penalty, needed)
        # Each sample gets the same answer whatever others share its batch.
        found = self._by_distance(data)
        searched = lax.cond(anywhere(others), lambda: self._by_search(data, penalty, needed & others), lambda: found)
        return jax.tree.map(lambda *pair: jnp.where(others, *pair), searched, found)

    def _kind(self, data: Rankings) -> Array:
        kinds, _ = _likelihood.kinds_and_places(self.known, data.ranks, data.where)
        return jnp.max(jnp.where(data.weights == 0, FULL, kinds))

    def _by_search(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        def search(data: Rankings, penalty: Array, needed: Array) -> Estimate:
            exists = _disagree(data)
            found = CenteredFamily.solve(self, data, penalty, needed & exists)
            return found._replace(status=jnp.where(exists, found.status, int(Status.NO_ESTIMATE)))

        size = self.num_items
        cells = math.factorial(size) * _histogram.num_distances(size) if size <= MAX_EXHAUSTIVE_ITEMS else 2**size
        return _in_turn(search, len(data.ranks) * cells, data, penalty, needed, num_axes=0)

    def _by_distance(self, data: Rankings) -> Estimate:
        consensus, _ = _center.solve(self.metric, True, data)
        total, size = data.weights.sum(), self.num_items
        has_ties = self.metric == "kendall" and self.known[1] > FULL
        powers = _psi_powers(data, self._kind(data) > FULL) / total if has_ties else None

        def loss(concentration: Array) -> Array:
            if powers is None:
                normalizer = METRICS[self.metric].log_normalizer(concentration, size)
            else:
                normalizer = jnp.sum(powers * _kendall.log_psi(jnp.arange(1, size + 1), concentration))
            return concentration * consensus.cost / total + normalizer

        exists = consensus.cost > 0
        found = self.descend(lambda x: loss(x[0]), data, jnp.zeros_like(total), exists, *self.start(data))
        status = jnp.where(exists, found.status, int(Status.NO_ESTIMATE))
        return found._replace(status=status, center=consensus.ranks, optimal=consensus.optimal)


_covers = jax.jit(_Family.covers, static_argnums=0)


def _psi_powers(data: Rankings, tied: Array) -> Array:
    """Kendall's likelihood divides by `psi(j)` this many times: once per row, less once per tie group of j or more."""
    size, weights = data.num_items, data.weights

    def with_ties() -> Array:
        keys = keys_of(data)
        left = jnp.clip(_kendall.left_in_group(keys, place := places(keys)) - 1, 0, size - 1)
        stage = size - 1 - place
        counts = jnp.where(left < stage, weights[:, None], 0)
        gained, lost = (Tally.of(ids, 1, size, row_axis=0).total(counts)[0] for ids in (stage, left))
        return gained - lost

    return lax.cond(anywhere(tied), with_ties, lambda: jnp.full(size, weights.sum()))


@jax.jit
def _disagree(data: Rankings) -> Array:
    """Whether the rows' comparisons form a cycle: some items stay when the unbeaten ones are peeled off."""
    beats = pair_counts(data) > 0

    def peel(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left = jnp.any(beats & state[0][:, None], axis=0)
        return left, jnp.any(left != state[0])

    return lax.while_loop(lambda state: state[1], peel, (jnp.ones(len(beats), bool), jnp.array(True)))[0].any()
