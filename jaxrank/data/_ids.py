"""Checks on item ids and on the size of the catalog they come from."""

from collections.abc import Iterable

import numpy as np

from jaxrank._core.checks import Cause, first_row, on_host
from jaxrank._core.inputs import ArrayLike, Data, as_size, is_traced

MAX_ITEMS = 10**8


def as_names(names: Iterable[object] | None) -> tuple[str, ...] | None:
    if isinstance(names, str | set | dict):
        raise TypeError(f"names must be a sequence with one name per item, but is a {type(names).__name__}.")
    return None if names is None else tuple(map(str, names))


def catalog_size(ids: Data, name: str, where: Data | None, num_items: int | None, names: tuple[str, ...] | None) -> int:
    """The number of items: as given, or else that of the names, or else inferred from concrete ids."""
    if num_items is None and names is not None:
        num_items = len(names)
    if num_items is None:
        if is_traced(ids, where):
            raise ValueError(f"num_items is required when {name} is traced, since it sets a shape.")
        used, mask = np.broadcast_arrays(on_host(ids), True if where is None else on_host(where))
        used = used[mask & np.isfinite(used)]
        if used.size == 0:
            raise ValueError(f"{name} lists no items, so pass num_items.")
        if used.min() > 0:
            raise ValueError(
                f"{name} never uses id 0, so it looks 1-based. Subtract 1, or pass num_items if it is not."
            )
        num_items = max(int(used.max()), 0) + 1
    if as_size(num_items, "num_items") > MAX_ITEMS:
        raise ValueError(f"{num_items} items pass the limit of {MAX_ITEMS}; number the items from 0 without gaps.")
    return int(num_items)


def bad_ids(ids: ArrayLike | None, name: str, where: ArrayLike | None, num_items: int) -> Cause:
    def cause() -> str | None:
        if ids is None:
            return None
        array, mask = np.broadcast_arrays(on_host(ids), True if where is None else on_host(where))
        values = np.where(mask, array.astype(np.float64), -1.0 - np.arange(array.shape[-1]))
        outside = mask & ~((values >= 0) & (values < num_items) & (values == np.floor(values)))
        repeated = np.any(np.diff(np.sort(values)) == 0, axis=-1)
        bad = outside.any(-1) | repeated
        if not bad.any():
            return None
        index, label = first_row(bad, name)
        if not outside[index].any():
            return f"{label} repeats an item: {array[index][mask[index]]}."
        value = array[index][outside[index]][0]
        hint = "mark padding with where=False"
        if value == num_items and not np.any(values == 0):
            hint = "it looks 1-based: subtract 1"
        return f"{label} holds {value}, which is not an item id in 0..{num_items - 1}; {hint}."

    return cause
