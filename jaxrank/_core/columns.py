"""Replace covariates by well-conditioned columns with the same span, whatever their offsets and units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core.inputs import Data, float_dtype, would_round


class Split(NamedTuple):
    """Numbers as floats, and what those round away, so that timestamps keep their spread."""

    high: Array
    low: Array | None

    @staticmethod
    def on_host(values: Data) -> tuple[Data, Data | None]:
        """What must be done before JAX narrows 64-bit NumPy data; `of` takes the result."""
        if not would_round(values):
            return values, None
        with np.errstate(over="ignore", invalid="ignore"):
            high = values.astype(np.float32)
            low = (values - high).astype(np.float32)
        return high, low if low.any() else None

    @classmethod
    def of(cls, values: Array, low: Array | None) -> Split:
        dtype = float_dtype()
        if jnp.issubdtype(values.dtype, jnp.integer) and values.dtype.itemsize >= dtype.itemsize:
            high, rest = (values - values % 256).astype(dtype), (values % 256).astype(dtype)
            rounded = values.astype(dtype)
            return cls(rounded, high - rounded + rest)
        return cls(values.astype(dtype), low)

    def joined(self) -> np.ndarray:
        """In float64. Host only."""
        return np.sum([np.asarray(x, np.float64) for x in self if x is not None], axis=0)

    def minus(self, origin: Array) -> Array:
        """`[n, d]` values less one number per column, as `[d, n]`."""
        return (self.high - origin if self.low is None else self.high - origin + self.low).T


class Basis(NamedTuple):
    """New columns `((values - origin) / unit) @ mixing + offset`, orthogonal and at most 1 in size.

    A basis is a constant under differentiation, since every basis gives the same fitted model.
    """

    origin: Array
    unit: Array
    mixing: Array
    offset: Array

    independent: Array
    """False if some column is zero, or within rounding of a combination of the others."""

    @classmethod
    def of(cls, values: Split, used: Array, *, centered: bool = False) -> Basis:
        """From the `used` rows of `[n, d]` values. `centered` drops each column's mean."""
        values = lax.stop_gradient(values)
        size, identity = values.high.shape[1], jnp.eye(values.high.shape[1], dtype=values.high.dtype)
        # Subtracting the value nearest to zero at most doubles the size of any other.
        origin = values.high[jnp.where(used, jnp.abs(values.high.T), jnp.inf).argmin(1), jnp.arange(size)]
        rest = jnp.where(used, values.minus(origin), 0)
        spread = _largest(rest)
        unit = jnp.where(spread > 0, spread, jnp.where(origin == 0, 1, jnp.abs(origin)))
        rest /= unit[:, None]
        if centered:
            mixing, offset = identity, -rest.mean(1)
        else:
            # The column that is nearest to constant keeps its offset, and cancels those of the others.
            offset = origin / unit
            pivot = identity[jnp.argmax(jnp.where((spread == 0) & (origin != 0), jnp.inf, jnp.abs(offset)))]
            kept = jnp.sum(pivot * offset)
            mixing = identity - jnp.outer(pivot, (1 - pivot) * offset / jnp.where(kept == 0, 1, kept))
            offset = pivot * kept
        columns = jnp.where(used, _product(mixing.T, rest) + offset[:, None], 0)
        turn = identity
        if size > 1:
            triangle = jnp.linalg.qr(jnp.pad(columns.T, ((0, max(0, size - len(used))), (0, 0))), mode="r")
            turn = jax.scipy.linalg.solve_triangular(triangle, identity)
        turn /= _largest(_product(turn.T, columns))
        magnification = jnp.abs(turn).T * jnp.maximum(_largest(columns), 1)
        independent = jnp.all(magnification * jnp.finfo(turn.dtype).eps < 1e-3)
        turn = jnp.where(independent, turn, 0)
        return cls(origin, unit, _product(mixing, turn), _product(offset, turn), independent)

    def columns(self, values: Split) -> Array:
        """The new columns, as `[d, n]`."""
        return _product(self.mixing.T, values.minus(self.origin) / self.unit[:, None]) + self.offset[:, None]

    def coefficients(self, coordinates: Array) -> Array:
        """From the coefficients of the new columns to those of the given ones."""
        return _product(self.mixing, coordinates) / self.unit


def _largest(columns: Array) -> Array:
    return jnp.abs(columns).max(1)


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
