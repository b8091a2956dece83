"""Well-conditioned columns with the span of the covariates, whatever their units and offsets.

`_core.columns` does the like by a QR factorization, which here would take as long as the whole fit.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank.ordinal._units import Precise

product = functools.partial(jnp.matmul, precision="highest")


class Design(NamedTuple):
    """The new columns are `(x - origin) / unit @ mixing`. It is a constant under differentiation."""

    origin: Precise
    """A central row. Unlike the mean it ignores outliers, and it makes a constant column exactly 0."""

    unit: Array
    mixing: Array
    """Upper triangular, so that the leading columns keep a span of their own."""

    noise: Array
    """The relative rounding error of each new column; infinite for a constant one."""

    @classmethod
    def of(cls, x: Precise, weights: Array) -> Design:
        x, weights = lax.stop_gradient((x, weights))
        used, share = weights[:, None] > 0, weights / weights.sum()
        offsets = jnp.where(used, _offsets(x, _row(x, jnp.argmax(weights))), 0)
        size = jnp.abs(offsets).max(0)
        unit = jnp.where(size > 0, size, 1)
        distances = jnp.sum(((offsets - product(share, offsets)) / unit) ** 2, axis=1)
        origin = _row(x, jnp.argmin(jnp.where(weights > 0, distances, jnp.inf)))
        rows = jnp.where(used, _offsets(x, origin) / unit, 0) * jnp.sqrt(share)[:, None]
        return cls(origin, unit, *_whitening(in_blocks(rows, 4 * len(unit) + 1)))

    def independent(self) -> Array:
        """False if some column is constant, or within rounding of a combination of those before it."""
        return _resolved(self.noise)

    def scaled(self, x: Precise) -> Array:
        """Before mixing, and with 0 for what is not finite, which a row of weight 0 may hold."""
        values = _offsets(x, self.origin) / self.unit
        return jnp.where(jnp.abs(values) < 1e15, values, 0)


def in_blocks(rows: Array, cells_per_row: int) -> Array:
    """Padded with zeros."""
    most = max(2**17 // cells_per_row, 1024) if jax.default_backend() == "cpu" else max(2**26 // cells_per_row, 1)
    count = -(-len(rows) // most)
    length = -(-len(rows) // count)
    padding = [(0, count * length - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding).reshape(count, length, *rows.shape[1:])


def _row(x: Precise, index: Array) -> Precise:
    return Precise(x.high[index], x.low[index])


def _offsets(x: Precise, origin: Precise) -> Array:
    return (x.high - origin.high) + (x.low - origin.low)


def _resolved(noise: Array) -> Array:
    return jnp.all(noise < float(jnp.finfo(noise.dtype).eps) ** (1 / 3))


def _whitening(rows: Array) -> tuple[Array, Array]:
    """Shifted CholeskyQR (Fukaya et al., 2020). One pass will do, unless columns are nearly collinear."""
    identity, eps = jnp.eye(rows.shape[-1], dtype=rows.dtype), float(jnp.finfo(rows.dtype).eps)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        mixing, norms, _, _ = state
        gram = lax.map(lambda block: product(mixed := product(mixing.T, block.T), mixed.T), rows).sum(0)
        lengths = jnp.sqrt(jnp.diag(gram))
        norms, scale = jnp.where(norms < 0, lengths, norms), 1 / jnp.where(lengths > 0, lengths, 1)
        factor = jnp.linalg.cholesky(gram * scale * scale[:, None] + eps**0.5 * identity)
        turn = jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T
        # The other columns stay apart: an outlier would set their mixture, and make them collinear in all other rows.
        collinear = jnp.any(jnp.abs(turn) > 4, axis=0)
        mixing = product(mixing * scale, jnp.where(collinear, turn, identity))
        noise = jnp.where(lengths == 0, jnp.inf, eps * jnp.max(jnp.abs(mixing) * norms[:, None], axis=0, initial=0))
        return mixing, norms, noise, collinear.any() & _resolved(noise)

    start: tuple[Array, ...] = identity, -jnp.diag(identity), jnp.diag(identity), jnp.array(True)
    mixing, _, noise, _ = lax.while_loop(lambda state: state[-1], step, start)
    return mixing, noise
