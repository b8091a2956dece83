"""The consensus of a sample of rankings."""

from jaxrank.aggregate._borda import borda
from jaxrank.aggregate._center import center
from jaxrank.aggregate._consensus import Consensus
from jaxrank.aggregate._kemeny import kemeny

__all__ = ["Consensus", "borda", "center", "kemeny"]
