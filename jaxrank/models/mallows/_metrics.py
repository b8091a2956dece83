"""What the model computes exactly under each metric, and up to how many items."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxrank._core import inputs
from jaxrank._core.distance_counts import Counts, chebyshev_counts, spearman_counts
from jaxrank._core.subsets import MAX_SUBSET_ITEMS
from jaxrank.models._kinds import FULL, TIED, TOP_K
from jaxrank.models.mallows import _cayley, _footrule, _hamming, _kendall, _mixtures, _ulam
from jaxrank.models.mallows._sums import log_total


class Metric(NamedTuple):
    log_normalizer: Callable[[Array, int], Array]
    sample: Callable[[Array, Array, int, int], Array]
    """From a key, one concentration and the numbers of rows and items, draws around the identity."""

    max_items: float = math.inf

    closed_kind: int = FULL
    closed_form: Callable[[Array, Array], Array] | None = None
    """The log-probabilities of `[n, m]` sort keys of up to that kind, around the identity, at one concentration."""


def _counted(counts: Callable[[int], Counts], finish: Callable = lambda total: total) -> Callable[[Array, int], Array]:
    def log_normalizer(concentration: Array, num_items: int) -> Array:
        totals, logs = counts(num_items)
        return log_total(Counts(finish(totals), logs), concentration)

    return log_normalizer


def _sample_kendall(key: Array, concentration: Array, num_rows: int, size: int) -> Array:
    return _kendall.sample(key, concentration, (num_rows, size))


METRICS = {
    "kendall": Metric(_kendall.log_normalizer, _sample_kendall, math.inf, TIED, _kendall.log_prob_with_ties),
    "footrule": Metric(_footrule.log_normalizer, _footrule.sample),
    "spearman": Metric(_counted(spearman_counts), _mixtures.sample_spearman, MAX_SUBSET_ITEMS),
    "euclidean": Metric(
        _counted(spearman_counts, np.sqrt), functools.partial(_mixtures.sample, "euclidean"), MAX_SUBSET_ITEMS
    ),
    "chebyshev": Metric(_counted(chebyshev_counts), functools.partial(_mixtures.sample, "chebyshev"), MAX_SUBSET_ITEMS),
    "hamming": Metric(_hamming.log_normalizer, _hamming.sample, math.inf, TIED, _hamming.log_prob_with_ties),
    "cayley": Metric(_cayley.log_normalizer, _cayley.sample, math.inf, TOP_K, _cayley.log_prob_of_tops),
    "ulam": Metric(_ulam.log_normalizer, _ulam.sample, _ulam.MAX_ITEMS),
}


def check_metric(metric: str, num_items: int) -> None:
    inputs.check_option(metric, "metric", METRICS)
    if num_items > (limit := METRICS[metric].max_items):
        raise ValueError(
            f'the exact Mallows model with metric="{metric}" is limited to {limit} items, but there are {num_items}. '
            "Use mallows.sample_mcmc for draws, mallows.estimate_log_normalizer for the normalizer and "
            'aggregate.center for the center; or metric="kendall", "footrule", "hamming" or "cayley", which have '
            "no limit."
        )
