"""ListMLE: the negative Plackett-Luce log-likelihood of the labels' order."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrank._core import inputs, luce
from jaxrank._core.checks import bad_amounts, has_nan, mark, report, valid_amounts
from jaxrank._core.counting import sort_keys
from jaxrank._core.inputs import ArrayLike


def listmle(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    reduce_fn: Callable[..., Array] | None = jnp.mean,
    ties: str = "efron",
) -> Float[Array, "..."]:
    """ListMLE (Xia et al., 2008): `sum_i log(sum of exp(s_j) over j labeled no higher than i) - s_i`.

    Args:
        scores: The model's output for each item. A NaN in an observed slot makes the loss NaN.
        labels: Relevance; higher is better, and only the order matters.
        where: False for padding, whose scores and labels are ignored. The mean leaves out empty lists.
        weights: Multiplies each item's term. Tied items share their mean weight.
        reduce_fn: Called as `reduce_fn(losses, where=...)`. `None` returns each list's loss.
        ties: `"efron"`, `"breslow"` or `"exact"`, as in `plackett_luce.log_prob`. None of them
            depends on the order of the list, and items tied last add nothing.

    Example:
        >>> round(float(listmle([2.0, 1.0, 0.0], [2, 0, 1])), 4)
        1.7209
    """
    inputs.check_option(ties, "ties", luce.TIES)
    values, keys, mask = (inputs.as_rows(scores, "scores"), inputs.as_keys(labels, "labels"), inputs.as_mask(where))
    amounts = None if weights is None else inputs.as_array(weights, "weights")
    shape = inputs.common_shape(mask, scores=values, labels=keys)
    if amounts is not None and inputs.broadcast_shape(scores=shape, weights=amounts.shape)[-1] != shape[-1]:
        raise ValueError(f"weights has shape {amounts.shape}, but the lists have {shape[-1]} items.")
    # Another reduction may be a new function on every call, so it stays outside the compiled code.
    compiled = reduce_fn if reduce_fn in (jnp.mean, jnp.sum) else None
    result = _listmle(ties, compiled, inputs.as_scores(values, mask), keys, mask, amounts)
    losses, nonempty = report(result, has_nan(labels, "labels", where), bad_amounts(weights, "weights", where))
    return losses if reduce_fn is None or compiled else reduce_fn(losses, where=nonempty)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _listmle(
    ties: str,
    reduce_fn: Callable[..., Array] | None,
    scores: Array,
    labels: Array,
    where: Array | None,
    weights: Array | None,
) -> tuple[tuple[Array, Array], Array]:
    scores = scores.astype(inputs.float_dtype(scores))
    good = ~jnp.isnan(labels)
    if weights is not None:
        weights = weights.astype(scores.dtype)
        good &= valid_amounts(weights)
    losses = 0 - luce.log_likelihood(scores, sort_keys(labels, where, descending=True), ties, weights)
    observed = jnp.broadcast_to(True if where is None else where, (*losses.shape, scores.shape[-1]))
    losses, ok = mark(losses, jnp.all(good | ~observed, axis=-1))
    nonempty = observed.any(-1)
    if reduce_fn is not None:
        losses = losses.sum() / (jnp.maximum(nonempty.sum(), 1) if reduce_fn is jnp.mean else 1)
    return (losses, nonempty), ok
