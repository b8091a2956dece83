"""A sample of rankings as lists in finishing order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core.counting import sort_keys
from jaxrank._core.indexing import row_starts, take
from jaxrank._core.lineup import Groups, Lineup
from jaxrank._core.sums import Tally
from jaxrank.data import Rankings


class Lists(NamedTuple):
    """The rows of one or more data sets, end to end and sorted once. Arrays are `[place, list]`."""

    ids: Array
    lineup: Lineup
    weights: Array
    tally: Tally

    @classmethod
    def of(cls, data: Rankings, known: Lineup | None = None) -> Lists:
        """`known` is the result of `line_up`, if that is at hand."""
        width = data.ranks.shape[-1]
        if known is None:
            lineup = Lineup.of(sort_keys(data.ranks, data.where).reshape(-1, width))
        else:
            lineup = jax.tree.map(lambda x: jnp.moveaxis(x, -2, 0).reshape(width, -1), known)
            lineup = lineup._replace(cell=lineup.cell + row_starts(data.weights.size, width))
        ids = (
            lineup.cell - row_starts(data.weights.size, width) if data.items is None else take(data.items, lineup.cell)
        )
        weights = data.weights.ravel()
        num_sets = len(weights) // data.weights.shape[-1]
        return cls(ids, lineup, weights, Tally.of(ids, num_sets, data.num_items, row_axis=1))

    def links(self) -> Lineup:
        """The lineup without the rows of weight zero, which have a derivative but link no items."""
        counted = self.weights > 0
        return self.lineup._replace(observed=self.lineup.observed & counted, ahead=self.lineup.ahead & counted)

    def neighbors(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids of winners and losers: each counted item and the nearest of the tie groups around it. Host only."""
        lineup = self.links()
        ids, (first, last), stride = np.ravel(self.ids), map(np.ravel, Groups.of(lineup)), len(self.weights)
        ahead = np.ravel(lineup.ahead)
        behind = (first >= stride) & ahead[first - stride]
        return np.r_[ids[ahead], ids[first[behind] - stride]], np.r_[ids[last[ahead] + stride], ids[behind]]


@jax.jit
def line_up(data: Rankings) -> tuple[Lineup, Array]:
    """The lineup as `[*batch, place, row]` arrays, with `cell` counted within each row; and if it has inner ties."""
    *batch, num_rows, width = data.ranks.shape
    lineup = Lists.of(data).lineup
    lineup = lineup._replace(cell=lineup.cell - row_starts(data.weights.size, width))
    return jax.tree.map(
        lambda x: jnp.moveaxis(x.reshape(width, *batch, num_rows), 0, -2), lineup
    ), lineup.has_inner_ties()
