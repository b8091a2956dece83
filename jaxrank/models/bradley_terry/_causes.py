"""Say why comparisons have no finite estimate. Host only."""

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from jaxrank._core.columns import Split
from jaxrank.data import Comparisons
from jaxrank.models._graph import why_pairs_unlinked
from jaxrank.models._penalized import redundant, why_no_coefficients


def why_no_estimate(data: Comparisons, davidson: bool, penalized: bool) -> str:
    used = np.asarray(data.weights) > 0
    first, second, outcome = (np.asarray(x)[used] for x in (data.first, data.second, data.outcome))
    # A draw goes both ways.
    won, lost = outcome > 0, outcome < 1
    winners, losers = np.r_[first[won], second[lost]], np.r_[second[won], first[lost]]
    if not penalized and (cause := why_pairs_unlinked(data, winners, losers)):
        return cause
    drawn = davidson and (outcome == 0.5).any()
    if drawn and (outcome == 0.5).all():
        return 'every comparison is a draw, so the draw parameter is infinite. Pass draws="half".'
    if data.covariates is not None:
        values = Split(data.covariates, data.remainders).joined()[used]
        cause = why_no_coefficients("covariate", np.r_[values[won], -values[lost]])
        if cause or (not penalized and (cause := _why_confounded(data.num_items, first, second, values))):
            return cause
        return (
            f"a combination of the covariates{'' if penalized else ' and scores'} is never wrong about the winner "
            f"(separation), or is redundant to within rounding. Drop a covariate"
            + ("" if penalized else ", or pass penalty=1.0 to shrink the scores")
            + (', or pass draws="half".' if drawn else ".")
        )
    return (
        "no chain of results leads from an item back to itself with more wins than draws, so the scores and the "
        'draw parameter grow without bound. Pass penalty=1.0 to shrink the scores, or draws="half".'
    )


def _why_confounded(size: int, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> str | None:
    """Fit the covariates as differences of per-item numbers along a spanning tree, and see what is left."""
    cells, rows = np.unique(first.astype(np.int64) * size + second, return_index=True)
    graph = coo_array((np.ones(len(rows)), (first[rows], second[rows])), shape=(size, size)).tocsr()
    order, parents = csgraph.breadth_first_order(graph, 0, directed=False)
    levels = np.zeros((size, values.shape[1]))
    for item, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
        for sign, cell in [(1, item * size + parent), (-1, parent * size + item)]:
            if cells[at := min(np.searchsorted(cells, cell), len(cells) - 1)] == cell:
                levels[item] = levels[parent] + sign * values[rows[at]]
    if names := redundant("covariate", values - (levels[first] - levels[second]), values):
        return (
            f"the scores are collinear with {names}: a difference between numbers that belong to the two items "
            "cannot be told from a difference of their scores. Drop it, or pass penalty=1.0 to shrink the scores."
        )
    return None
