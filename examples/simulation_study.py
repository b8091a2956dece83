"""Compare four estimators of a gap between two scores, each on 4,000 simulated data sets in one compiled call."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrank as jrk
from jaxrank.models import bradley_terry, plackett_luce

NUM_SETS, NUM_RANKINGS = 4000, 50
scores = jnp.linspace(0.5, -0.5, 6)
true_gap = scores[0] - scores[-1]


def cut_into_pairs(ranks):
    """Every pair in every ranking, as if each were a game of its own."""
    first, second = np.triu_indices(len(scores), 1)
    won = ranks[:, first] < ranks[:, second]
    sides = (np.tile(side, NUM_RANKINGS) for side in (first, second))
    return jrk.Comparisons(*sides, won.ravel(), num_items=len(scores))


estimators = {
    "Plackett-Luce": plackett_luce.fit,
    "Plackett-Luce, penalty 1": lambda ranks: plackett_luce.fit(ranks, penalty=1.0),
    "Plackett-Luce, top 3 only": lambda ranks: plackett_luce.fit(jnp.minimum(ranks, 3)),
    "Bradley-Terry on pairs": lambda ranks: bradley_terry.fit(cut_into_pairs(ranks), draws="half"),
}


def study(estimator, data_sets):
    """The bias, the root mean squared error, the share of 95% intervals that cover, and the number of failures."""

    def trial(ranks):
        fit = estimator(ranks)
        lower, upper = jrk.inference.difference_intervals(fit, 0.95)
        error = fit.params.scores[0] - fit.params.scores[-1] - true_gap
        return error, (lower[0, -1] < true_gap) & (true_gap < upper[0, -1]), fit.converged

    error, covered, ok = jax.jit(jax.vmap(trial))(data_sets)
    return error[ok].mean(), jnp.sqrt(jnp.mean(error[ok] ** 2)), covered[ok].mean(), jnp.sum(~ok)


data_sets = plackett_luce.sample(jax.random.key(0), scores, shape=(NUM_SETS, NUM_RANKINGS))
results = {name: study(estimator, data_sets) for name, estimator in estimators.items()}

print(f"The best item's lead over the worst is {true_gap:g}. Each data set has {NUM_RANKINGS} rankings.\n")
print(f"{'':26}   bias   error  coverage  failed")
for name, (bias, error, coverage, failed) in results.items():
    print(f"{name:26}{bias:7.3f}{error:8.3f}{coverage:10.1%}{failed:8}")
print("\nPairs from one ranking are not independent, so the last intervals are too narrow.")
