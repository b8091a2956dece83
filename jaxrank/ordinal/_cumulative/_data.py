"""What the user passes to a fit of levels."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core import inputs
from jaxrank._core.checks import bad_amounts, first_row, must, on_host, valid_amounts
from jaxrank._core.inputs import ArrayLike, Data
from jaxrank.ordinal._levels import as_levels, bad_levels
from jaxrank.ordinal._links import as_link
from jaxrank.ordinal._units import Precise

MAX_PARAMS = 4000


class Options(NamedTuple):
    """What selects code."""

    link: str
    num_levels: int
    varying: tuple[int, ...] | None = None
    """The columns with an effect for each threshold, or None for a POM."""


class Observations(NamedTuple):
    x: Precise
    y: Data
    weights: Data | None

    def on_device(self) -> tuple[Precise, Array, Array, Array]:
        """`x`, int32 levels, weights, and whether `x` and the weights are valid."""
        x = self.x.as_floats()
        dtype = x.high.dtype if self.weights is None else inputs.float_dtype(x.high, self.weights)
        weights = jnp.ones(len(self.y), dtype) if self.weights is None else jnp.asarray(self.weights, dtype)
        x = Precise(x.high.astype(dtype), x.low.astype(dtype))
        return x, inputs.to_int32(self.y), weights, valid_amounts(weights).all() & (weights > 0).any()

    def in_float64(self) -> Observations:
        """The type of the weights is that of the arithmetic, in x64 mode. Host only."""
        weights = np.ones(len(self.y)) if self.weights is None else np.array(self.weights, np.float64)
        return self._replace(weights=weights)


class Request(NamedTuple):
    """The arguments of a fit, with shapes and options checked."""

    data: Observations
    options: Options
    names: tuple[str, ...] | None
    given: ArrayLike
    """`y` as the user wrote it."""

    @classmethod
    def of(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        link: str,
        num_levels: int | None,
        names: Iterable[object] | None,
    ) -> Request:
        as_link(link)
        amounts = None if weights is None else inputs.as_amounts(weights, "weights")
        data = Observations(Precise.of(x, "x"), as_levels(y), amounts)
        shape = data.x.high.shape
        if len(shape) != 2 or data.y.shape != shape[:1] or not shape[0]:
            raise ValueError(
                f"x and y must have shapes [n, d] and [n] with n > 0, but have {shape} and {data.y.shape}. "
                "One covariate is x[:, None]; for several data sets, use jax.vmap."
            )
        if amounts is not None and amounts.shape != shape[:1]:
            raise ValueError(f"weights must have shape {shape[:1]} like y, but has {amounts.shape}.")
        names = getattr(x, "columns", None) if names is None else names
        labels = None if names is None else tuple(map(str, names))
        if isinstance(names, str | set) or (labels is not None and len(labels) != shape[1]):
            raise ValueError(f"names must be a sequence with a name for each of the {shape[1]} columns of x.")
        size = _count_levels(y, amounts) if num_levels is None else num_levels
        return cls(data, Options(link, inputs.as_size(size, "num_levels", least=2)), labels, y)

    def with_varying(self, varying: Iterable[int | str] | None) -> Request:
        size, names = self.data.x.high.shape[1], self.names or ()

        def index(column: int | str) -> int:
            if isinstance(column, str) and column in names:
                return names.index(column)
            if isinstance(column, int | np.integer) and not isinstance(column, bool) and -size <= column < size:
                return int(column) % size
            raise ValueError(f"varying must list columns of x, by index below {size} or by name, but holds {column!r}.")

        if varying is None:
            varying = range(size)
        listed = (
            [varying] if isinstance(varying, str | int | np.integer) else getattr(varying, "tolist", lambda: varying)()
        )
        return self._replace(options=self.options._replace(varying=tuple(sorted({index(c) for c in listed}))))

    def check_size(self) -> None:
        _, num_levels, varying = self.options
        count = num_levels - 1 + self.data.x.high.shape[1] + (num_levels - 2) * len(varying or ())
        if count > MAX_PARAMS:
            raise ValueError(
                f"{num_levels} levels and these columns make {count} parameters, past the limit of {MAX_PARAMS}. "
                "Number the levels from 0 without gaps, merge some, or use n3pom.fit."
            )

    def dtype(self) -> np.dtype:
        """Of the results."""
        return jax.eval_shape(Observations.on_device, self.data)[2].dtype

    def label(self, column: int) -> str:
        return f"column {column}" if self.names is None else f'column {column} ("{self.names[column]}")'

    def used(self) -> np.ndarray:
        """Host only."""
        return np.ones(len(self.data.y), bool) if self.data.weights is None else on_host(self.data.weights) > 0

    def why_invalid(self) -> str | None:
        """Host only."""
        used, x = self.used(), on_host(self.data.x.high)
        if message := bad_amounts(self.data.weights, "weights")():
            return message
        if (bad := ~np.isfinite(x) & used[:, None]).any():
            (row, column), _ = first_row(bad, "x")
            return (
                f"x must be finite, but {self.label(column)} is {x[row, column]} in row {row}. "
                "Drop the column or such rows, or give the rows weight 0."
            )
        if not used.any():
            return "every row has weight 0."
        if self.data.weights is not None and on_host(self.data.weights).max() < np.finfo(self.dtype()).tiny:
            return f"every weight rounds to 0 in {self.dtype()}. Weights count rows, so scale them up."
        return bad_levels(self.given, self.options.num_levels, where=used)()


def _count_levels(y: ArrayLike, weights: Data | None) -> int:
    if inputs.is_traced(y):
        raise ValueError("num_levels is required when y is traced, since it sets a shape.")
    levels = on_host(y)
    whole = levels >= 0 if levels.dtype.kind in "iub" else np.isfinite(levels) & (levels == np.abs(np.floor(levels)))
    used = whole if inputs.is_traced(weights) else np.array(True) if weights is None else on_host(weights) > 0
    if (used & ~whole).any():
        requirement = "a level 0, 1, 2, ... (give a missing one weight 0; for a continuous response, use n3pom.fit)"
        raise ValueError(must(levels, "y", lambda _: whole, requirement, used)())
    levels = levels if used.all() else levels[used]
    if levels.size and levels.min() > 0:
        raise ValueError("y never uses level 0, so it looks 1-based. Subtract 1, or pass num_levels if it is not.")
    return max(int(levels.max(initial=0)) + 1, 2)
