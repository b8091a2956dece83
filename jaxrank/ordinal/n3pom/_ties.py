"""Responses with so many ties that a density has no bound on them."""

import jax.numpy as jnp
from jax import Array, lax

_FEW_LEVELS = 15
_TIMES = " For survival times rounded up to whole units, pass Censored(y - event, np.where(event, y, np.inf))."
CAUSES = (
    f"y repeats {_FEW_LEVELS} values or fewer, and a density has no bound on such levels. Pass "
    "Censored.levels(y, lowest, highest) for grades, or Censored.rounded(y, width) for rounded measurements." + _TIMES,
    "over a quarter of the rows share the lowest or the highest y, and a density has no bound on such a floor or "
    "ceiling. Pass Censored.clipped(y, lowest, highest), or Censored.right(y, event) for survival times." + _TIMES,
)


def faults(y: Array, weights: Array) -> Array:
    """Whether each of the `CAUSES` holds."""
    used = weights > 0

    def next_level(level: Array, _: None) -> tuple[Array, Array]:
        return (jnp.min(y, where=used & (y > level), initial=jnp.inf),) * 2

    _, levels = lax.scan(next_level, jnp.array(-jnp.inf, y.dtype), length=_FEW_LEVELS + 1)
    count, total = jnp.isfinite(levels).sum(), weights.sum()
    size = jnp.maximum(used.sum(), total)
    ends = jnp.stack([levels[0], jnp.max(y, where=used, initial=-jnp.inf)])
    pile = jnp.where(y == ends[:, None], weights, 0).sum(1).max() / total
    return jnp.stack([(count <= _FEW_LEVELS) & (size > 2 * count), (pile > 0.25) & (pile * size > 10)])
