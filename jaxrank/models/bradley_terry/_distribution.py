"""Probabilities and draws of the outcomes of paired comparisons."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.checks import Cause, mark, must, not_finite, report, spoil
from jaxrank._core.indexing import row_starts, take
from jaxrank._core.inputs import ArrayLike, Data
from jaxrank.data._comparisons import Comparisons, as_comparisons
from jaxrank.models.bradley_terry._links import Outcomes, log_chances


class Params(NamedTuple):
    scores: Float[Array, "*batch m"]
    advantage: Float[Array, "*batch d"]
    draw: Float[Array, "*batch"]


def log_prob(
    comparisons: Comparisons,
    scores: ArrayLike,
    advantage: ArrayLike | None = None,
    draw: ArrayLike = -np.inf,
    *,
    link: str = "logit",
    draws: str | None = None,
) -> Float[Array, "*batch n"]:
    """The log-probability of each comparison's outcome, without its weight.

    Args:
        comparisons: Their leading axes broadcast with those of the parameters.
        scores: Higher is better. A NaN score makes that item's comparisons NaN.
        advantage: One coefficient per covariate; all 0 by default.
        draw: Davidson's `log ν`. At the default, -inf, a draw is impossible.
        link: `"logit"` (Bradley-Terry) or `"probit"` (Thurstone's case V).
        draws: `"davidson"` makes a draw a third outcome. `"half"` scores it as half a win and half a loss, and
            ignores `draw`. The default is `"davidson"`, except for the probit link, which has only `"half"`.

    Example:
        >>> round(float(log_prob(Comparisons([0], [1], [1]), [1.0, 0.0])[0]), 4)
        -0.3133
    """
    draws = draw_rule(link, draws)
    params = _as_params(as_comparisons(comparisons), scores, advantage, draw, draws)
    return report(_log_prob(link, draws, comparisons, *params), *_bad_params(advantage, draw))


def sample(
    key: PRNGKeyArray,
    comparisons: Comparisons,
    scores: ArrayLike,
    advantage: ArrayLike | None = None,
    draw: ArrayLike = -np.inf,
    *,
    shape: tuple[int, ...] = (),
    link: str = "logit",
    draws: str | None = None,
) -> Comparisons:
    """The same comparisons with new outcomes, of shape `[*shape, *batch, n]`. The arguments are as in `log_prob`.

    Each row gets one outcome and keeps its weight. Under `draws="half"`, no outcome is a draw.

    Example:
        >>> sample(jax.random.key(0), Comparisons([0, 1], [1, 0], 0.5), [90.0, 0.0]).outcome.tolist()
        [1.0, 0.0]
    """
    draws = draw_rule(link, draws)
    params = _as_params(as_comparisons(comparisons), scores, advantage, draw, draws)
    result = _sample(link, inputs.as_shape(shape), key, comparisons, *params)
    bad_scores = must(scores, "scores", lambda x: x < np.inf, "finite or -inf")
    return report(result, *_bad_params(advantage, draw), bad_scores, lambda: "two items of score -inf are compared.")


def draw_rule(link: str, draws: str | None) -> str:
    inputs.check_option(link, "link", ("logit", "probit"))
    if draws is None:
        return "davidson" if link == "logit" else "half"
    inputs.check_option(draws, "draws", ("davidson", "half"))
    if (link, draws) == ("probit", "davidson"):
        raise ValueError('Davidson\'s draws need link="logit"; with link="probit", pass draws="half".')
    return draws


def _as_params(
    data: Comparisons, scores: ArrayLike, advantage: ArrayLike | None, draw: ArrayLike, draws: str
) -> tuple[Data, Data | None, Data | None]:
    """The parameters as arrays, with None for those that have no effect."""
    values, level = inputs.as_scores(scores), inputs.as_array(draw, "draw")
    if values.shape[-1] != data.num_items:
        raise ValueError(f"scores has {values.shape[-1]} items, but the comparisons have {data.num_items}.")
    shapes = {"comparisons": data.weights.shape[:-1], "scores": values.shape[:-1], "draw": level.shape}
    slopes = None
    if advantage is not None:
        slopes = inputs.as_array(advantage, "advantage")
        slopes = slopes if slopes.ndim else slopes[None]
        if slopes.shape[-1] != data.num_covariates:
            raise ValueError(
                f"advantage has {slopes.shape[-1]} values, but the comparisons have {data.num_covariates} covariates."
            )
        shapes["advantage"] = slopes.shape[:-1]
    inputs.broadcast_shape(**shapes)
    unused = draws == "half" or (isinstance(draw, float) and draw == -np.inf)
    return values, slopes if data.num_covariates else None, None if unused else level


def _bad_params(advantage: ArrayLike | None, draw: ArrayLike) -> tuple[Cause, Cause]:
    return not_finite(advantage, "advantage"), must(draw, "draw", lambda x: x < np.inf, "finite or -inf")


def _log_chances(
    link: str, data: Comparisons, scores: Array, advantage: Array | None, draw: Array | None
) -> tuple[Outcomes, Array]:
    """For each row; and whether `advantage` and `draw` are valid, shaped to broadcast with the rows."""
    given = [x for x in (advantage, draw) if x is not None and not jax.typeof(x).weak_type]
    scores = scores.astype(inputs.float_dtype(scores, *given))
    starts = row_starts(scores.size // data.num_items, data.num_items).reshape(*scores.shape[:-1], 1)
    lead, ok = take(scores, starts + data.first) - take(scores, starts + data.second), jnp.ones(1, bool)
    if advantage is not None:
        for part in jax.tree.leaves((data.covariates, data.remainders)):
            lead += jnp.sum(part * advantage[..., None, :], axis=-1).astype(lead.dtype)
        ok &= jnp.isfinite(advantage).all(-1, keepdims=True)
    if draw is not None:
        draw = draw[..., None].astype(lead.dtype)
        ok &= draw < jnp.inf
    return log_chances(link, lead, draw), ok


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_prob(
    link: str, draws: str, data: Comparisons, scores: Array, advantage: Array | None, draw: Array | None
) -> tuple[Array, Array]:
    (win, loss, level), ok = _log_chances(link, data, scores, advantage, draw)
    if level is None:
        level = (win + loss) / 2 if draws == "half" else jnp.where(jnp.isnan(win), win, -jnp.inf)
    value = jnp.where(data.outcome == 1, win, jnp.where(data.outcome == 0, loss, level))
    return spoil(value, jnp.broadcast_to(ok & ~jnp.isnan(data.weights), value.shape)), ok.all()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(
    link: str,
    shape: tuple[int, ...],
    key: Array,
    data: Comparisons,
    scores: Array,
    advantage: Array | None,
    draw: Array | None,
) -> tuple[Comparisons, Array]:
    (win, loss, level), ok = _log_chances(link, data, *jax.lax.stop_gradient((scores, advantage, draw)))
    shape += win.shape
    ok = jnp.broadcast_to(ok & ~jnp.isnan(win) & jnp.all(scores < jnp.inf, -1, keepdims=True), shape)
    # Rare outcomes sit next to 0, so that one of chance 0 is never drawn.
    uniform, upset = jax.random.uniform(key, shape, win.dtype), jnp.exp(jnp.minimum(win, loss))
    outcome = ((uniform < upset) == (win < loss)).astype(data.outcome.dtype)
    if level is not None:
        outcome = jnp.where((uniform >= upset) & (uniform < upset + jnp.exp(level)), 0.5, outcome)
    data = jax.tree.map(lambda x: jnp.broadcast_to(x, shape + x.shape[data.weights.ndim :]), data)
    weights, all_ok = mark(data.weights, ok)
    return eqx.tree_at(lambda data: (data.outcome, data.weights), data, (spoil(outcome, ok), weights)), all_ok
