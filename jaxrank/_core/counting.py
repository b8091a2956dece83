"""Rank the entries of each row by counting, which beats XLA's CPU sort up to thousands of items."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core.batching import rowwise
from jaxrank._core.fingerprint import are_permutations
from jaxrank._core.indexing import scatter

# The newer sort is about seven times faster.
_SORT_ABOVE = 1280 if jax.__version_info__ >= (0, 12) else 4096
_SHORTCUT_ABOVE = 128


def sort_keys(values: Array, where: Array | None = None, *, descending: bool = False) -> Array:
    """Signed integers in the order of `values`. Entries that were not observed get the lowest integer."""
    values = lax.stop_gradient(values)
    integer = jnp.int64 if values.dtype.itemsize == 8 else jnp.int32
    limits = jnp.iinfo(integer)
    if jnp.issubdtype(values.dtype, jnp.floating):
        bits = lax.bitcast_convert_type(values.astype(jnp.promote_types(values.dtype, jnp.float32)), integer)
        keys = jnp.where(bits < 0, -(bits & limits.max), bits)
    elif values.dtype in (jnp.uint32, jnp.uint64):
        keys = (jnp.minimum(values, ~values.dtype.type(1)) + 1).astype(integer) ^ limits.min
    else:
        keys = values.astype(integer)
    # The two ends of the range are reserved, for the mask and for `key + 1`.
    keys = jnp.clip(~keys if descending else keys, limits.min + 1, limits.max - 1)
    return keys if where is None else jnp.where(where, keys, limits.min)


def is_observed(keys: Array) -> Array:
    return keys != jnp.iinfo(keys.dtype).min


@rowwise
def places(keys: Array) -> Array:
    """The index of each key after a stable sort of its row."""
    size = keys.shape[1]

    def general() -> Array:
        if size > _SORT_ABOVE:
            return scatter(jnp.arange(size, dtype=jnp.int32), jnp.argsort(keys, axis=1).astype(jnp.int32))
        return _count_by_tiles(keys, stable=True)

    if size <= _SHORTCUT_ABOVE:
        return general()
    # Full rankings are their own places.
    offsets = keys - keys.min(1, keepdims=True)
    offsets = jnp.where((offsets >= 0) & (offsets < size), offsets, 0).astype(jnp.int32)
    return lax.cond(are_permutations(offsets).all(), lambda: offsets, general)


@rowwise
def count_below(keys: Array) -> Array:
    """How many keys of its row are smaller than each."""
    if keys.shape[1] > _SORT_ABOVE:
        return search(jnp.sort(keys, axis=1, stable=False), keys)
    return _count_by_tiles(keys, stable=False)


def _count_by_tiles(keys: Array, *, stable: bool) -> Array:
    """Compare with 32 keys at a time, the longest sum that XLA's CPU back end fuses as it stands."""
    num_rows, size = keys.shape
    num_tiles = -(-size // 32)
    width = -(-size // num_tiles)
    index = jnp.arange(num_tiles * width, dtype=jnp.int32)
    earlier = stable & (index[:width, None] < index[:width])
    if num_tiles == 1:
        return jnp.sum(keys[:, :, None] < keys[:, None, :] + earlier, axis=1, dtype=jnp.int32)

    def add_tile(count: Array, tile: tuple[Array, Array]) -> tuple[Array, None]:
        others, end = tile
        bar = keys + (stable & (end <= index[:size]))
        return count + jnp.sum(others[:, :, None] < bar[:, None, :], axis=1, dtype=jnp.int32), None

    tiles = jnp.pad(keys, ((0, 0), (0, len(index) - size)), constant_values=jnp.iinfo(keys.dtype).max)
    tiles = tiles.reshape(num_rows, num_tiles, width)
    tied_in_tile = jnp.sum((tiles[..., None] == tiles[..., None, :]) & earlier, axis=2, dtype=jnp.int32)
    start = tied_in_tile.reshape(num_rows, len(index))[:, :size]
    return lax.scan(add_tile, start, (tiles.swapaxes(0, 1), index[::width] + width))[0]


def search(ordered: Array, values: Array) -> Array:
    """How many entries of its sorted row are smaller than each value."""
    return jax.vmap(jnp.searchsorted)(ordered, values).astype(jnp.int32)


def count_better(values: Array, where: Array | None, *, descending: bool = False) -> Array:
    """How many observed entries of the row come strictly before each entry."""
    below = count_below(sort_keys(values, where, descending=descending))
    if where is None:
        return below
    return below - jnp.sum(~jnp.broadcast_to(where, below.shape), -1, keepdims=True, dtype=jnp.int32)


def count_tied_before(keys: Array) -> Array:
    """How many equal keys stand to the left of each."""
    return places(keys) - count_below(keys)


def valid_ids(ids: Array, where: Array | None, num_ids: int) -> Array:
    """Whether the observed ids of each row are distinct and in range."""
    good = (ids >= 0) & (ids < num_ids) & (count_tied_before(sort_keys(ids, where)) == 0)
    return jnp.all(good if where is None else good | ~where, axis=-1)
