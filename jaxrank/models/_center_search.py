"""Fit a center together with continuous parameters, on the true likelihood of rows of any kind."""

import abc

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import anywhere
from jaxrank.data import Rankings
from jaxrank.inference._fit import Status
from jaxrank.models._enumeration import distinct_rows, listed
from jaxrank.models._family import Estimate, Family
from jaxrank.models._kinds import keys_of

MAX_EXHAUSTIVE_ITEMS = 5
MAX_CLIMBING_ITEMS = 32


class CenteredFamily(Family):
    """A model with `P(ranks)` proportional to `exp(-x @ statistics(ranks, center))`.

    Up to 5 items every center is tried. Beyond, the fit moves from `first_center` while some proposal, with its
    own best `x`, has a higher likelihood.
    """

    @abc.abstractmethod
    def statistics(self, ranks: Array, center: Array) -> Array:
        """From `[n, m]` permutations to `[n, len(x)]`."""

    @abc.abstractmethod
    def first_center(self, data: Rankings, penalty: Array) -> tuple[Array, Array]:
        """A good center, and whether it is proved best."""

    @property
    def num_proposals(self) -> int:
        return self.num_items - 1 if self.num_items <= MAX_CLIMBING_ITEMS else 0

    def propose(self, index: Array, data: Rankings, center: Array, x: Array) -> Array:
        """By default, swap the items at positions `index` and `index + 1`."""
        return center + (center == index) - (center == index + 1)

    def solve(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        return (self._try_all if self.num_items <= MAX_EXHAUSTIVE_ITEMS else self._climb)(data, penalty, needed)

    def _try_all(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        full, dtype, total = jnp.asarray(listed(self.num_items)), penalty.dtype, data.weights.sum()
        completions, weights = distinct_rows(keys_of(data), data.weights)
        start, curvature = self.start(data)

        def profile(center: Array) -> Estimate:
            statistics = self.statistics(full, center).astype(dtype)

            def loss(x: Array) -> Array:
                # From the likeliest ranking's, so that the gradient is no difference of large numbers.
                excess = statistics - statistics[jnp.argmin(jnp.sum(statistics * x, axis=1))]
                masses = _log_masses(completions | (weights == 0)[:, None], -jnp.sum(excess * x, axis=1))
                return (penalty / 2 * self.squares(x) - jnp.sum(weights * masses)) / total

            return self.descend(loss, data, penalty, needed, start, curvature)._replace(center=center)

        results = jax.vmap(profile)(full)
        best = jnp.argmax(jax.vmap(self._merit, (0, None))(results, penalty))
        return jax.tree.map(lambda x: x[best], results)._replace(optimal=jnp.array(True))

    def _climb(self, data: Rankings, penalty: Array, needed: Array) -> Estimate:
        (start, curvature), (first, optimal) = self.start(data), self.first_center(data, penalty)
        count = self.num_proposals
        margin = 8 * jnp.finfo(penalty.dtype).eps

        def running(state: tuple[Estimate, Array, Array]) -> Array:
            best, turn, refused = state
            return needed & ((turn < 0) | ~optimal & (refused < count) & (best.status != int(Status.NO_ESTIMATE)))

        def attempt(state: tuple[Estimate, Array, Array]) -> tuple[Estimate, Array, Array]:
            best, turn, refused = state
            center = jnp.where(turn < 0, first, self.propose(turn % max(count, 1), data, best.center, best.x))
            fresh = (turn < 0) | jnp.any(center != best.center)
            bar = jnp.where(turn < 0, -jnp.inf, self._merit(best, penalty))
            loss = self.loss(data, penalty, center)
            found = self.descend(loss, data, penalty, needed & fresh, best.x, curvature, bar)
            better = (turn < 0) | (self._merit(found, penalty) > bar + margin * jnp.abs(bar))
            chosen = jax.tree.map(lambda *pair: jnp.where(better, *pair), found._replace(center=center), best)
            steps = best.num_steps + found.num_steps
            return chosen._replace(num_steps=steps), turn + 1, jnp.where(better, 0, refused + 1)

        zero = jnp.int32(0)
        state = Estimate(start, jnp.zeros_like(penalty), zero, zero, first), zero - 1, zero
        return lax.while_loop(running, attempt, state)[0]._replace(optimal=optimal)

    def _merit(self, estimate: Estimate, penalty: Array) -> Array:
        return estimate.log_likelihood - penalty / 2 * self.squares(estimate.x)


def _log_masses(completions: Array, logits: Array) -> Array:
    """Each row's log-probability: by a matrix product, unless that of some outlier underflows."""
    log_probabilities = jax.nn.log_softmax(logits)
    masses = jnp.matmul(completions.astype(logits.dtype), jnp.exp(log_probabilities), precision="highest")

    @jax.checkpoint
    def in_log_space() -> Array:
        return jax.nn.logsumexp(jnp.where(completions, log_probabilities, -jnp.inf), axis=1)

    return lax.cond(anywhere(masses < 1e-20), in_log_space, lambda: jnp.log(masses))
