"""Invert the information of centered scores and of the coefficients beside them."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank.inference._newton import Local

MAX_COVARIANCE_ITEMS = 10_000
_BLOCK = 64


def check_covariance_size(num_items: int) -> None:
    if num_items > MAX_COVARIANCE_ITEMS:
        raise ValueError(
            f"standard errors need an m × m matrix and are limited to {MAX_COVARIANCE_ITEMS} items, but "
            f"there are {num_items}. Refit on resampled rows instead."
        )


def score_covariance(links: Array, penalty: Array) -> Array:
    """For a loss whose Hessian has `-links` off the diagonal and rows that sum to 0, plus the penalty."""
    size = len(links)
    strengths = jnp.where(jnp.eye(size, dtype=bool), 0, links).sum(1)
    # Pinning the best-known item removes the common shift; centering then undoes the choice.
    pin = jnp.argmax(strengths)
    ground = jnp.zeros_like(strengths).at[pin].set(strengths[pin] + penalty if size > 1 else 1)
    factor = _laplacian_cholesky(links + penalty / size, ground)
    inverse = jax.scipy.linalg.cho_solve((factor, False), jnp.eye(size, dtype=links.dtype))
    inverse -= inverse.mean(0)
    return inverse - inverse.mean(1, keepdims=True)


def coefficient_root(of_scores: Array, local: Local, count: int) -> Array:
    """What `count` unknown coefficients add to the covariance, as `root.T @ root`. Its columns run over the scores
    and the coefficients of one problem, and `of_scores` is the scores' covariance at known coefficients.
    """
    size, identity = len(of_scores), jnp.eye(count, dtype=of_scores.dtype)
    moves = jnp.pad(identity, ((0, 0), (size, 0)))
    if not count:
        return moves

    def hessian_times(moves: Array) -> Array:
        return lax.map(local.hessian_times, moves[:, None])[:, 0]

    # Each row moves one coefficient, and the scores as they best make up for it. The curvature along
    # these rows is the Schur complement, free of the cancellation in its usual formula.
    if size:
        moves = jnp.hstack([-jnp.matmul(hessian_times(moves)[:, :size], of_scores, precision="highest"), identity])
    complement = jnp.matmul(moves, hessian_times(moves).T, precision="highest")
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(complement), moves, lower=True)


def _laplacian_cholesky(links: Array, ground: Array) -> Array:
    """The upper Cholesky factor of the matrix with `-links` off the diagonal, whose rows sum to `ground`.

    Subtracting from the diagonal would lose a weak link beside strong ones, so each pivot is summed
    from the links that remain, as in the GTH algorithm. Rows go in blocks to use matrix products.
    """
    size = len(ground)
    block = min(size, _BLOCK)
    extra = -size % block
    links = jnp.column_stack([jnp.pad(links, (0, extra)), jnp.pad(ground, (0, extra), constant_values=1)])
    columns = jnp.arange(links.shape[1])

    def add_block(factor: Array, start: Array) -> tuple[Array, None]:
        def eliminate(i: Array, rows: Array) -> Array:
            row = jnp.where(columns > start + i, rows[i], 0)
            root = jnp.sqrt(row.sum())
            rows += jnp.outer(lax.dynamic_slice_in_dim(row, start, block) / root, row / root)
            return rows.at[i].set(jnp.where(columns == start + i, root, -row / root))

        earlier = jnp.matmul(lax.dynamic_slice_in_dim(factor, start, block, 1).T, factor, precision="highest")
        rows = lax.fori_loop(0, block, eliminate, lax.dynamic_slice_in_dim(links, start, block) + earlier)
        return lax.dynamic_update_slice_in_dim(factor, rows, start, 0), None

    return lax.scan(add_block, jnp.zeros_like(links), jnp.arange(0, len(links), block))[0][:size, :size]
