"""Distances between all rankings of one set and all of another."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32

from jaxrank._core.batching import over_leading
from jaxrank._core.checks import mark, not_permutation, report, spoil
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.inputs import ArrayLike, as_indices, as_size, broadcast_shape, float_dtype, to_int32
from jaxrank._core.sums import Combine
from jaxrank.distances._metrics import ITEMWISE, Itemwise, bad_power, measure, normalized, resolve

_MAX_PACKED_ITEMS = 256
_BLOCK_CELLS = 2**20


def pairwise(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    metric: str = "kendall",
    normalize: bool = False,
    p: ArrayLike | None = None,
) -> Float[Array, "*batch n k"]:
    """The matrix of distances from each ranking in `a` to each in `b`.

    Args:
        a: `[n, m]` rank vectors.
        b: `[k, m]` rank vectors; `a` itself by default.
        metric: The name of a distance in this module.
        normalize: Divide by the largest possible distance.
        p: The power, for `metric="minkowski"`.

    Example:
        >>> pairwise([[0, 1, 2], [1, 0, 2], [2, 1, 0]]).tolist()
        [[0.0, 1.0, 3.0], [1.0, 0.0, 2.0], [3.0, 2.0, 0.0]]
    """
    metric, power = resolve(metric, p)
    left = as_indices(a, "a")
    result = _pairwise(metric, bool(normalize), left, left if b is None else as_indices(b, "b"), power)
    return report(result, not_permutation(a, "a"), not_permutation(b, "b"), bad_power(p))


def nearest(
    queries: ArrayLike,
    ranks: ArrayLike,
    k: int,
    *,
    metric: str = "kendall",
    normalize: bool = False,
    p: ArrayLike | None = None,
) -> tuple[Float[Array, "*batch k"], Int32[Array, "*batch k"]]:
    """The `k` rows of `ranks` nearest to each query, found without holding the whole matrix.

    Args:
        queries: Rank vectors, with any leading axes.
        ranks: `[n, m]` rank vectors to search.
        k: How many neighbors to return.
        metric, normalize, p: As in `pairwise`.

    Returns:
        Distances and row indices, nearest first. Of rows equally far, the earlier comes first.

    Example:
        >>> distances, indices = nearest([2, 0, 1], [[0, 1, 2], [1, 0, 2], [2, 1, 0]], 2)
        >>> distances.tolist(), indices.tolist()
        ([1.0, 1.0], [1, 2])
    """
    metric, power = resolve(metric, p)
    arrays = as_indices(queries, "queries"), as_indices(ranks, "ranks")
    result = _nearest(metric, bool(normalize), as_size(k, "k"), *arrays, power)
    return report(result, not_permutation(queries, "queries"), not_permutation(ranks, "ranks"), bad_power(p))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _pairwise(metric: str, normalize: bool, a: Array, b: Array, p: Array | None) -> tuple[Array, Array]:
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(f"a and b must have shapes [n, m] and [k, m], but have {a.shape} and {b.shape}.")
    batch = broadcast_shape(a=a.shape[:-2], b=b.shape[:-2])
    a, b = (jnp.broadcast_to(to_int32(x), batch + x.shape[-2:]) for x in (a, b))
    matrix = over_leading(lambda a, b: _matrix(metric, a, b, p), len(batch))(a, b)
    if normalize:
        matrix = normalized(metric, matrix, a.shape[-1], p)
    rows, columns = are_permutations(a) & (p is None or p >= 1), are_permutations(b)
    return spoil(matrix, rows[..., None] & columns[..., None, :]), rows.all() & columns.all()


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _nearest(
    metric: str, normalize: bool, k: int, queries: Array, ranks: Array, p: Array | None
) -> tuple[tuple[Array, Array], Array]:
    *batch, num_items = queries.shape
    if ranks.ndim != 2 or ranks.shape[1] != num_items:
        raise ValueError(f"ranks must have shape [n, {num_items}] like the queries, but has {ranks.shape}.")
    if k > len(ranks):
        raise ValueError(f"k is {k}, but ranks has only {len(ranks)} rows.")
    queries, ranks = to_int32(queries), to_int32(ranks)
    flat = queries.reshape(-1, num_items)
    num_blocks = -(-len(ranks) // max(k, 256, _BLOCK_CELLS // max(len(flat), num_items)))
    width = -(-len(ranks) // num_blocks)

    def merge(best: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        rows = start + jnp.arange(width, dtype=jnp.int32)
        block = _matrix(metric, flat, jnp.take(ranks, rows, axis=0, mode="clip"), p)
        closeness = jnp.concatenate([best[0], jnp.where(rows < len(ranks), -block, -jnp.inf)], axis=1)
        closeness, chosen = lax.top_k(closeness, k)
        kept = jnp.take_along_axis(best[1], chosen, axis=1, mode="clip")
        return (closeness, jnp.where(chosen < k, kept, start + chosen - k)), None

    none = jnp.full((len(flat), k), -jnp.inf, float_dtype()), jnp.zeros((len(flat), k), jnp.int32)
    (closeness, indices), _ = lax.scan(merge, none, width * jnp.arange(num_blocks, dtype=jnp.int32))
    distances = -closeness.reshape(*batch, k)
    if normalize:
        distances = normalized(metric, distances, num_items, p)
    ok = are_permutations(queries) & are_permutations(ranks).all() & (p is None or p >= 1)
    indices, all_ok = mark(indices.reshape(*batch, k), ok)
    return (spoil(distances, ok), indices), all_ok


def _matrix(metric: str, a: Array, b: Array, p: Array | None) -> Array:
    num_items = a.shape[1]
    if num_items <= _MAX_PACKED_ITEMS and metric == "kendall":
        return _fold(Itemwise(lax.population_count), lax.bitwise_xor, _pair_bits(a), _pair_bits(b))
    if num_items <= _MAX_PACKED_ITEMS and metric in ITEMWISE:
        return _fold(ITEMWISE[metric], lax.sub, a.T, b.T)
    if len(a) < len(b):
        return _matrix(metric, b, a, p).T
    rows_at_once = max(1, _BLOCK_CELLS // max(1, b.size))
    return lax.map(lambda row: measure(metric, row, b, p)[0], a, batch_size=rows_at_once)


def _fold(metric: Itemwise, compare: Combine, a: Array, b: Array) -> Array:
    """Combine terms over the first axis of `[w, n]` and `[w, k]`, with `k` as the vector axis."""
    num_chunks = -(-len(a) // 64)
    chunk = -(-len(a) // num_chunks)

    def add_chunk(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        for x, y in zip(*pair, strict=True):
            total = metric.combine(total, metric.term(compare(x[:, None], y[None])))
        return total, None

    chunks = tuple(
        jnp.pad(x, ((0, num_chunks * chunk - len(x)), (0, 0))).reshape(num_chunks, chunk, x.shape[1]) for x in (a, b)
    )
    zero = jnp.zeros((a.shape[1], b.shape[1]), a.dtype)
    total, _ = lax.scan(add_chunk, zero, lax.optimization_barrier(chunks))
    return metric.finish(total.astype(float_dtype()))


def _pair_bits(ranks: Array) -> Array:
    """One bit for the order of each pair of items, packed into `[words, n]`."""
    pairs = np.triu_indices(ranks.shape[1], 1)
    padding = (0, -len(pairs[0]) % 32 if len(pairs[0]) else 32)
    first, second = (np.pad(items, padding).reshape(-1, 32) for items in pairs)
    columns = ranks.T
    bits = (columns[first] < columns[second]).astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)[:, None]
    return bits.sum(1, dtype=jnp.uint32)
