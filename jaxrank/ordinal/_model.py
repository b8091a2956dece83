"""N³POM as an Equinox module."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import over_leading
from jaxrank._core.checks import Cause, bad_amounts, has_nan, must, report, spoil, valid_amounts
from jaxrank._core.inputs import ArrayLike
from jaxrank.ordinal._curves import DEFAULT_INTERVALS, DEFAULT_PENALTY, DEFAULT_WIDTH, Curves, log_density
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._quantile import invert_logit
from jaxrank.ordinal._sample import Sample
from jaxrank.ordinal._start import start_from_data, start_from_limits
from jaxrank.ordinal._units import Precise

DOMAINS = ("box", "ball")


class N3POM(eqx.Module):
    """The neural-network-based non-proportional odds model (Okuno and Harada, 2024) of a continuous response.

    `logit P(Y <= y | x) = a(y) - effects(y) @ x`, where `a` is piecewise linear and each effect is a small
    network. Inputs and results are in the user's own units. Train it with `mps()` last in the Optax chain,
    which keeps this a CDF. It then is one for every `x`: beyond the domain, the excess acts as under
    proportional odds, and beyond the response range the tails are logistic.

    Args:
        num_features: The number of covariates.
        response_range: The lowest and highest `y` over which the effects can vary.
        domain: `(lower, upper)`, numbers or one per covariate, for a box; or the radius of a ball around 0.
        key: Seeds the networks.
        width: Hidden units for each effect.
        num_intervals: Pieces of `a`.

    Attributes:
        curves: The trainable parameters.
        frame: The scaling and the domain, which get no gradient.

    Example:
        >>> model = N3POM(2, response_range=(0, 10), domain=(-1, 1), key=jax.random.key(0))
        >>> x = [0.3, -0.5]
        >>> round(float(model.cdf(x, model.quantile(x, 0.9))), 4), bool(model.margin() > 0)
        (0.9, True)
    """

    curves: Curves
    frame: Frame

    def __init__(
        self,
        num_features: int,
        *,
        response_range: ArrayLike,
        domain: ArrayLike,
        key: PRNGKeyArray,
        width: int = DEFAULT_WIDTH,
        num_intervals: int = DEFAULT_INTERVALS,
    ) -> None:
        size = inputs.as_size(num_features, "num_features")
        if isinstance(domain, tuple | list) and len(domain) == 2:
            ends = [inputs.as_array(end, "domain") for end in domain]
            inputs.broadcast_shape(**{"the domain's lower end": ends[0].shape, "its upper end": ends[1].shape})
            domain = (jnp if inputs.is_traced(ends) else np).broadcast_arrays(*ends)
        limits, region = Precise.of(response_range, "response_range"), Precise.of(domain, "domain")
        if limits.high.shape != (2,):
            raise ValueError(f"response_range must be (lowest, highest), but has shape {limits.high.shape}.")
        if region.high.shape not in [(), (2,), (2, size)]:
            raise ValueError(
                f"domain must be a radius, or (lower, upper) with 1 or {size} values each, "
                f"but has shape {region.high.shape}."
            )
        self.curves, self.frame = report(
            start_from_limits(size, *network_sizes(width, num_intervals), key, limits, region),
            lambda: "response_range and domain must be finite, with each lower end first and a radius above 0.",
        )

    @classmethod
    def from_data(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        *,
        key: PRNGKeyArray,
        weights: ArrayLike | None = None,
        domain: str = "box",
        width: int = DEFAULT_WIDTH,
        num_intervals: int = DEFAULT_INTERVALS,
    ) -> N3POM:
        """An untrained model with the scaling and range of `[n, d]` and `[n]` data, near their linear fit.

        `domain` is `"box"` or `"ball"`: the smallest that holds every standardized row.
        """
        inputs.check_option(domain, "domain", DOMAINS)
        sample = Sample.of(x, y, weights)
        result = start_from_data(domain, *network_sizes(width, num_intervals), key, sample)
        return assemble(*report(result, sample.why_invalid))

    def log_prob(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """The log-density per unit of `y`. It is NaN where a model trained without `mps()` has a falling CDF."""
        return self._at_rows(_log_prob, x, "y", Precise.of(y, "y"), has_nan(y, "y"))

    def cdf(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """`P(Y <= y | x)`. The leading axes of `x` broadcast against `y`, here as in the other methods."""
        return self._at_rows(_cdf, x, "y", Precise.of(y, "y"), has_nan(y, "y"))

    def quantile(self, x: ArrayLike, p: ArrayLike) -> Float[Array, "*batch"]:
        """The `y` at which `cdf` is `p`. Like `sample`, it needs `margin() >= 0`."""
        levels = inputs.as_array(p, "p")
        xp = np if isinstance(levels, np.ndarray) else jnp  # 1 - 1e-9 would round to 1 on the device.
        levels = xp.asarray(levels, xp.promote_types(levels.dtype, np.float32))
        with np.errstate(divide="ignore", invalid="ignore"):
            logits = xp.log(levels) - xp.log1p(-levels)
        bad_levels = must(p, "p", lambda p: (p >= 0) & (p <= 1), "in [0, 1]")
        return self._at_rows(_quantile, x, "p", Precise(logits), bad_levels, _not_monotone)

    def sample(self, key: PRNGKeyArray, x: ArrayLike, *, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """Draw a response for each row of `x`, `shape` times over. A stack of models shares its noise."""
        logits = jax.random.logistic(key, inputs.as_shape(shape) + inputs.as_rows(x, "x").shape[:-1])
        return self._at_rows(_quantile, x, "shape", Precise(logits), _not_monotone)

    def effects(self, y: ArrayLike) -> Float[Array, "*batch d"]:
        """`s(y)`: one more unit of covariate `k` multiplies the odds of exceeding `y` by `exp(s[k])`."""
        return report(_evaluate(_effects, self, Precise.of(y, "y")), has_nan(y, "y"))

    def margin(self) -> Float[Array, ""]:
        """A lower bound on the logit's slope, in standard units. At 0 or more, every `x` has a monotone CDF."""
        return _evaluate(_margin, self)[0]

    def penalty(self, strength: ArrayLike = DEFAULT_PENALTY) -> Float[Array, ""]:
        """The roughness penalty of `n3pom.fit`, to add to the summed negative `log_prob`."""
        amount = inputs.as_array(strength, "strength")
        return report(_evaluate(_penalty, self, amount), bad_amounts(strength, "strength"))

    def _at_rows(self, kernel: Callable, x: ArrayLike, name: str, values: Precise, *causes: Cause) -> Array:
        rows, size = Precise.of(x, "x", ndim=1), self.curves.v2.shape[-1]
        if rows.high.shape[-1] != size:
            raise ValueError(f"x must have {size} covariates on its last axis, but has shape {rows.high.shape}.")
        inputs.broadcast_shape(**{"x without its last axis": rows.high.shape[:-1], name: values.high.shape})
        return report(_evaluate(kernel, self, rows, values), must(rows.high, "x", np.isfinite, "finite"), *causes)


def _not_monotone() -> str:
    return "margin() is not 0 or more, so the model's CDF may fall. Train it with mps() last in the Optax chain."


def network_sizes(width: int, num_intervals: int) -> tuple[int, int]:
    return inputs.as_size(width, "width"), inputs.as_size(num_intervals, "num_intervals")


def assemble(curves: Curves, frame: Frame) -> N3POM:
    """A model from its parts, made as JAX makes one from its leaves."""
    model = object.__new__(N3POM)
    object.__setattr__(model, "curves", curves)
    object.__setattr__(model, "frame", frame)
    return model


def widened(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, inputs.float_dtype(x)), tree)


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(kernel: Callable, model: N3POM, *arguments: Any) -> tuple[Array, Array]:
    """Run a kernel on each model of a stack, whose axes come first in the result."""

    def one(model: N3POM) -> tuple[Array, Array]:
        value, ok = kernel(model.curves, lax.stop_gradient(model.frame), *arguments)
        return spoil(value, ok), ok

    value, ok = over_leading(one, model.curves.intercept.ndim)(widened(model))
    return value, ok.all()


def _valid(x: Precise, values: Precise) -> Array:
    return jnp.isfinite(x.high).all(-1) & ~jnp.isnan(values.high)


def _logit(curves: Curves, frame: Frame, x: Precise, u: Array) -> tuple[Array, Array]:
    # An infinite response takes its limit outside the arithmetic, where it would spoil gradients.
    value, slope = curves.extended_logit(jnp.where(jnp.isinf(u), 0, u), frame.x(x), frame.domain)
    return jnp.where(jnp.isinf(u), lax.stop_gradient(u), value), slope


def _log_prob(curves: Curves, frame: Frame, x: Precise, y: Precise) -> tuple[Array, Array]:
    u, log_rate = frame.y(y)
    return log_density(*_logit(curves, frame, x, u)) + log_rate, _valid(x, y)


def _cdf(curves: Curves, frame: Frame, x: Precise, y: Precise) -> tuple[Array, Array]:
    return jax.nn.sigmoid(_logit(curves, frame, x, frame.y(y)[0])[0]), _valid(x, y)


def _quantile(curves: Curves, frame: Frame, x: Precise, logits: Precise) -> tuple[Array, Array]:
    y = frame.y.offset(invert_logit(curves, frame.domain, frame.x(x), logits.high)) + frame.y.affine.origin
    return y, _valid(x, logits) & (_margin(curves, frame)[0] >= 0)


def _effects(curves: Curves, frame: Frame, y: Precise) -> tuple[Array, Array]:
    return -curves.b(frame.y(y)[0]) / frame.x.scale, ~jnp.isnan(y.high)


def _margin(curves: Curves, frame: Frame) -> tuple[Array, Array]:
    return jnp.min(jnp.abs(curves.slopes) - curves.bound(frame.domain)), jnp.array(True)


def _penalty(curves: Curves, frame: Frame, strength: Array) -> tuple[Array, Array]:
    return curves.roughness(strength, frame.correlation), valid_amounts(strength)
