"""The ways to sum over a row's completions.

Relabeling the items changes no distance. So these take rows with the items in the center's order, and the tables
that they build serve every center.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core import lehmer
from jaxrank._core.counting import places
from jaxrank._core.indexing import scatter
from jaxrank._core.subsets import MAX_SUBSET_ITEMS
from jaxrank.distances._metrics import ITEMWISE, measure
from jaxrank.models import _enumeration
from jaxrank.models._kinds import MISSING, TOP_K
from jaxrank.models._stagewise import MAX_INCOMPLETE_ITEMS, Terms
from jaxrank.models.mallows._kendall import log_weight
from jaxrank.models.mallows._metrics import METRICS

STAGEWISE = ("kendall", "footrule", "spearman", "hamming")
OfRows = Callable[[Array], Array]


class Method(NamedTuple):
    at: Callable[[Array], OfRows]
    """From one concentration, the function that gives the log-probabilities of `[n, m]` sort keys."""

    table_cells: int
    row_cells: int
    """Roughly the work for each concentration, and for each row."""


def methods(metric: str, size: int) -> dict[int, Method]:
    """By the highest kind of row that each covers, in rising order."""
    entry, found, stagewise = METRICS[metric], dict[int, Method](), metric in STAGEWISE
    cells = size * 2**size if stagewise else math.factorial(size)
    if (closed_form := entry.closed_form) is not None:
        found[entry.closed_kind] = Method(lambda rate: lambda keys: closed_form(keys, rate), 1, 64 * size)
    elif size <= (MAX_SUBSET_ITEMS if stagewise else _enumeration.MAX_LISTED_ITEMS):
        tops = _tops_by_subsets if stagewise else _tops_by_listing
        found[TOP_K] = Method(functools.partial(tops, metric, size), cells, 16 * size)
    if size <= (MAX_INCOMPLETE_ITEMS if stagewise else _enumeration.MAX_LISTED_ITEMS):
        found[MISSING] = Method(functools.partial(_any_rows, metric, size), cells, cells)
    return found


def _tops_by_subsets(metric: str, size: int, concentration: Array) -> OfRows:
    terms = _terms(metric, size, concentration)
    table = terms.table()
    return lambda keys: terms._log_mass_of_top(keys, table) - table[-1]


def _tops_by_listing(metric: str, size: int, concentration: Array) -> OfRows:
    """The orders that share all but their last g items are a run of g! in the lexicographic list."""
    levels = [_log_weights(metric, size, concentration)]  # An order is as far from the identity as its inverse is.
    for tied in range(2, size + 1):
        levels.append(jax.nn.logsumexp(levels[-1].reshape(-1, tied), axis=1))
    table, starts = jnp.concatenate(levels), np.cumsum([0, *map(len, levels)], dtype=np.int32)
    factorials = np.cumprod(np.maximum(np.arange(size + 1), 1), dtype=np.int32)

    def of_rows(keys: Array) -> Array:
        order = scatter(jnp.arange(size, dtype=jnp.int32), places(keys))
        index = jnp.sum(lehmer.encode(order) * factorials[-2::-1], axis=1, dtype=jnp.int32)
        tied = jnp.sum(keys == keys.max(1, keepdims=True), axis=1)
        return table[jnp.take(starts, tied - 1) + index // jnp.take(factorials, tied)] - table[-1]

    return of_rows


def _any_rows(metric: str, size: int, concentration: Array) -> OfRows:
    """The marginal on a subset of the items is not a Mallows model, so missing items cannot be dropped."""
    normalizer = METRICS[metric].log_normalizer(concentration, size)
    if metric in STAGEWISE:
        return lambda keys: _terms(metric, size, concentration).log_mass(keys) - normalizer
    log_weights = _log_weights(metric, size, concentration)
    return lambda keys: _enumeration.log_mass(keys, log_weights) - normalizer


def _log_weights(metric: str, size: int, concentration: Array) -> Array:
    # The barrier keeps XLA from measuring the distances itself, slowly, while it compiles.
    full = lax.optimization_barrier(jnp.asarray(_enumeration.listed(size)))
    return log_weight(measure(metric, full, full[0], None)[0].astype(concentration.dtype), concentration)


def _terms(metric: str, size: int, concentration: Array) -> Terms:
    index = jnp.arange(size, dtype=concentration.dtype)
    if metric == "kendall":
        return Terms(pairs=log_weight((index[:, None] > index).astype(index.dtype), concentration))
    return Terms(places=log_weight(ITEMWISE[metric].term(index[:, None] - index), concentration))
