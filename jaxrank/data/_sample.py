"""What the containers have in common."""

import copy
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxrank._core.checks import bad_amounts, valid_amounts


class Sample(eqx.Module):
    """Weighted rows about named items. Leading axes hold separate samples."""

    weights: eqx.AbstractVar[Array]
    num_items: eqx.AbstractVar[int]
    names: eqx.AbstractVar[tuple[str, ...] | None]

    def is_usable(self) -> Bool[Array, "*batch"]:
        """Whether each sample has some weight, and no row that was marked bad under tracing."""
        return jnp.all(valid_amounts(self.weights), axis=-1) & jnp.any(self.weights > 0, axis=-1)

    def why_unusable(self) -> str | None:
        """The cause, if `is_usable` is false for some sample. Host only."""
        return bad_amounts(self.weights, "weights")() or (None if self.is_usable().all() else "every row has weight 0.")

    def unnamed(self) -> Self:
        """The same rows without names, which as static values would each compile a kernel anew."""
        if self.names is None:
            return self
        bare = copy.copy(self)
        object.__setattr__(bare, "names", None)
        return bare

    def label(self, item: int) -> str:
        """How messages refer to an item."""
        return f"item {item}" if self.names is None else f'"{self.names[item]}"'

    def check_same_items(self, other: Sample) -> None:
        """Refuse new data about other items than these, to which a model was fitted."""
        if other.num_items != self.num_items:
            raise ValueError(f"the model was fitted to {self.num_items} items, but the data have {other.num_items}.")
        if other.names and self.names and other.names != self.names:
            raise ValueError("the data name their items differently from those that the model was fitted to.")

    def _check_names(self) -> None:
        if self.names is not None and len(self.names) != self.num_items:
            raise ValueError(f"there are {len(self.names)} names for {self.num_items} items.")
