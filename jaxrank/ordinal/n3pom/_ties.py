"""Responses with so many ties that a density has no bound on them."""

import jax.numpy as jnp
from jax import Array, lax

from jaxrank.ordinal._response import quantiles

_FEW_LEVELS, _STRAY = 15, 0.005
_TIMES = " For survival times rounded up to whole units, pass Censored(y - event, np.where(event, y, np.inf))."
CAUSES = (
    f"y repeats {_FEW_LEVELS} values or fewer in nearly all rows, and a density has no bound on such levels. "
    "Pass Censored.levels(y, lowest, highest) for grades, or Censored.rounded(y, width) for rounded measurements."
    + _TIMES,
    "over a quarter of the rows share the lowest or the highest y, and a density has no bound on such a floor or "
    "ceiling. Pass Censored.clipped(y, lowest, highest), or Censored.right(y, event) for survival times." + _TIMES,
)


def faults(y: Array, weights: Array) -> Array:
    """Whether each of the `CAUSES` holds."""
    used = weights > 0
    # Among many rows a few stray far, and would pass for more levels.
    lowest, highest = quantiles(jnp.where(used, y, jnp.inf), weights, (_STRAY, 1 - _STRAY))
    core = used & (y >= lowest) & (y <= highest)

    def next_level(level: Array, _: None) -> tuple[Array, Array]:
        return (jnp.min(y, where=core & (y > level), initial=jnp.inf),) * 2

    _, levels = lax.scan(next_level, jnp.array(-jnp.inf, y.dtype), length=_FEW_LEVELS + 1)
    count, total = jnp.isfinite(levels).sum(), weights.sum()
    size, core_size = jnp.maximum(used.sum(), total), jnp.maximum(core.sum(), jnp.sum(weights, where=core))
    ends = jnp.stack([jnp.min(y, where=used, initial=jnp.inf), jnp.max(y, where=used, initial=-jnp.inf)])
    pile = jnp.where(y == ends[:, None], weights, 0).sum(1).max() / total
    return jnp.stack([(count <= _FEW_LEVELS) & (core_size > 2 * count), (pile > 0.25) & (pile * size > 10)])
