"""Checks on the covariance of the utilities."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrank._core import inputs
from jaxrank._core.checks import Cause, first_row, on_host
from jaxrank._core.inputs import ArrayLike, Data

_FAULTS = (
    "must be finite",
    "must be symmetric",
    "must be positive semidefinite, but has a negative eigenvalue",
    "leaves some contrast of the utilities without variance; add a small multiple of the identity",
)


def as_covariance(covariance: ArrayLike, shape: tuple[int, ...]) -> Data:
    matrix, size = inputs.as_array(covariance, "covariance", ndim=2), shape[-1]
    if matrix.shape[-2:] != (size, size):
        raise ValueError(f"covariance must be {size} × {size} for {size} items, but has shape {matrix.shape}.")
    inputs.broadcast_shape(rows=shape[:-1], covariance=matrix.shape[:-2])
    return matrix


def checked(covariance: Array, where: Array | None) -> tuple[Array, Array]:
    """The symmetric matrix over the observed items, 0 elsewhere, and which of `_FAULTS` it is free of."""
    size, eps = covariance.shape[-1], jnp.finfo(covariance.dtype).eps
    seen = jnp.ones(size, bool) if where is None else jnp.broadcast_to(where, (*where.shape[:-1], size))
    both = seen[..., None] & seen[..., None, :]
    covariance = jnp.where(both, covariance, 0)

    matrix, identity = lax.stop_gradient(covariance), jnp.eye(size, dtype=covariance.dtype)
    variance = jnp.abs(jnp.diagonal(matrix, axis1=-2, axis2=-1))
    unit = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    correlation = matrix / unit[..., None] / unit[..., None, :]
    # Contrasts are taken against the steadiest item, which loses the fewest digits.
    base = jnp.arange(size) == jnp.where(seen, variance, jnp.inf).argmin(-1, keepdims=True)
    half = matrix - jnp.sum(matrix * base[..., None], -2, keepdims=True)
    contrasts = half - jnp.sum(half * base[..., None, :], -1, keepdims=True) - 8 * eps * identity * variance[..., None]
    contrasts = jnp.where(both & ~base[..., None] & ~base[..., None, :], contrasts, identity)
    # The margins let a matrix pass that was computed in float32, whatever it is stored in.
    factors = jnp.linalg.cholesky(jnp.stack([correlation + 1e-5 * identity, contrasts]))
    tests = jnp.isfinite(matrix), jnp.abs(correlation - correlation.mT) <= 1e-3, *jnp.isfinite(factors)
    return (covariance + covariance.mT) / 2, jnp.stack(tests, -1).all((-3, -2))


def bad_covariance(covariance: Data, where: Data | None) -> Cause:
    def cause() -> str | None:
        matrix = jnp.asarray(on_host(covariance))
        matrix = matrix.astype(inputs.float_dtype(matrix))
        passed = np.asarray(checked(matrix, None if where is None else jnp.asarray(where))[1])
        if passed.all():
            return None
        index, label = first_row(np.asarray(~passed.all(-1)), "the batch")
        return f"covariance {_FAULTS[passed[index].argmin()]}" + (f" (in {label})." if index else ".")

    return cause
