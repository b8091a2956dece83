"""What a benchmark consists of."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np


def equal(ours, theirs):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-3), ours, theirs)


@dataclasses.dataclass
class Job:
    name: str
    ours: Callable
    make: Callable
    """Returns the arguments, from a NumPy generator."""

    peer_name: str
    peer: Callable | float | None
    """A function of the same arguments, the seconds that were recorded for a peer outside Python, or none."""

    floor: float | None
    agree: Callable = equal
    peer_rows: int | None = None
    """A slow peer runs on only this many rows, and its time is scaled up."""

    peer_uses_jax: bool = False


def rankings(rng, num_rows, size):
    return rng.permuted(np.tile(np.arange(size, dtype=np.int32), (num_rows, 1)), axis=1)
