"""The rows of a training run, and the order in which it visits them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core import inputs
from jaxrank._core.checks import bad_amounts, report, spoil, valid_amounts
from jaxrank._core.inputs import ArrayLike, Data


class Table(NamedTuple):
    """Pytrees with the rows on their first axis. A row of weight 0 holds a copy of one that counts."""

    x: Any
    y: Any
    weights: Any

    @classmethod
    def of(cls, x: Any, y: Any, weights: ArrayLike | None) -> Table:
        x, y = _arrays(x, "x"), _arrays(y, "y")
        shapes = [[leaf.shape for leaf in jax.tree.leaves(tree)] for tree in (x, y)]
        sizes = {shape[0] for shape in shapes[0] + shapes[1]}
        if not all(shapes) or len(sizes) > 1 or 0 in sizes:
            raise ValueError(
                f"x and y must have the same number of rows, at least one, but have shapes {shapes[0]} and {shapes[1]}."
            )
        (size,), dtype = sizes, inputs.float_dtype()
        if weights is None:
            return cls(x, y, np.ones(size, dtype))
        amounts = inputs.as_array(weights, "weights")
        if amounts.shape != (size,):
            raise ValueError(f"weights must have shape {(size,)}, one for each row, but has {amounts.shape}.")
        amounts = jnp.asarray(amounts, dtype)
        ok = valid_amounts(amounts).all() & (amounts > 0).any()
        amounts = report((spoil(amounts, ok), ok), bad_amounts(weights, "weights"), lambda: "every row has weight 0.")
        rows: Data = jnp.where(amounts > 0, jnp.arange(size), amounts.argmax())
        if inputs.is_traced(rows):
            x, y = jax.tree.map(jnp.asarray, (x, y))
        else:
            rows = np.asarray(rows)
        return cls(*cls(x, y, amounts).take(rows), amounts)

    def take(self, rows: Data | slice) -> tuple[Any, Any]:
        return jax.tree.map(lambda leaf: leaf[rows], (self.x, self.y))

    def needs_float64(self) -> bool:
        """Whether 32 bits would move a value by over 10^-4 of its column's spread, as they do a timestamp."""

        def loses_digits(leaf: np.ndarray) -> bool:
            with np.errstate(all="ignore"):
                error = np.abs(leaf - leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)))
                constant = leaf.min(0) == leaf.max(0)
                return bool(np.any(error > 1e-4 * np.where(constant, 1, leaf.std(0))))

        return any(inputs.would_round(leaf) and loses_digits(leaf) for leaf in jax.tree.leaves(self))


def _arrays(tree: Any, name: str) -> Any:
    """A list is an array here, as everywhere else."""
    return jax.tree.map(lambda leaf: inputs.as_array(leaf, name, ndim=1), tree, is_leaf=lambda x: isinstance(x, list))


def batch_rows(key: Array, size: int, batch_size: int) -> Callable[[Array], Array]:
    """The rows of each step. A pass visits every row, without the sort that a full shuffle would cost.

    The file is cut into `batch_size` stretches, and a batch takes one row from each, so that it represents
    a sorted file even better than a random sample would. Every pass moves the cuts and regroups the rows.
    """
    length = -(-size // batch_size)
    first, second = jax.random.split(key)
    order = jax.random.permutation(first, length)

    def rows_of(step: Array) -> Array:
        draws = jax.random.bits(jax.random.fold_in(second, step // length), (batch_size + 1,), jnp.uint32)
        places = order[(draws[1:] % length + (step % length).astype(jnp.uint32)) % length].astype(jnp.uint32)
        return (draws[0] % size + length * jnp.arange(batch_size, dtype=jnp.uint32) + places) % size

    return rows_of
