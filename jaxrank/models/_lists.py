"""A sample of rankings as lists in finishing order."""

from typing import NamedTuple

from jax import Array

from jaxrank._core.counting import sort_keys
from jaxrank._core.indexing import row_starts, take
from jaxrank._core.lineup import Lineup
from jaxrank._core.sums import Tally
from jaxrank.data import Rankings


class Lists(NamedTuple):
    """The rows of one or more data sets, end to end and sorted once. Arrays are `[place, list]`."""

    ids: Array
    lineup: Lineup
    weights: Array
    tally: Tally

    @classmethod
    def of(cls, data: Rankings) -> "Lists":
        width = data.ranks.shape[-1]
        lineup = Lineup.of(sort_keys(data.ranks, data.where).reshape(-1, width))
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
