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
from jaxrank._core.checks import Cause, bad_amounts, has_nan, must, report, spoil
from jaxrank._core.inputs import ArrayLike
from jaxrank.ordinal._censored import Censored
from jaxrank.ordinal._curves import DEFAULT_INTERVALS, DEFAULT_PENALTY, DEFAULT_WIDTH, Curves
from jaxrank.ordinal._distribution import Distribution
from jaxrank.ordinal._frame import Frame
from jaxrank.ordinal._links import LINKS, as_link
from jaxrank.ordinal._sample import Sample
from jaxrank.ordinal._start import start_from_data, start_from_limits
from jaxrank.ordinal._units import Precise

DOMAINS = ("box", "ball")


class N3POM(eqx.Module):
    """The neural-network-based non-proportional odds model (Okuno and Harada, 2024).

    `link(P(Y <= y | x)) = a(y) - effects(y) @ x`, where `a` is piecewise linear and each effect is a small
    network. Inputs and results are in the user's own units. Train it with `mps()` last in the Optax chain,
    which keeps this a CDF. It then is one for every `x`: beyond the domain, the excess acts as under
    proportional odds, and beyond the response range the tails are the link's.

    Args:
        num_features: The number of covariates.
        response_range: The lowest and highest `y` over which the effects can vary.
        domain: `(lower, upper)`, numbers or one per covariate, for a box; or the radius of a ball around 0.
        key: Seeds the networks.
        link: `"logit"`, `"probit"`, `"loglog"`, or `"cloglog"`, under which constant effects are proportional hazards.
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
    link: str = eqx.field(static=True)

    def __init__(
        self,
        num_features: int,
        *,
        response_range: ArrayLike,
        domain: ArrayLike,
        key: PRNGKeyArray,
        link: str = "logit",
        width: int = DEFAULT_WIDTH,
        num_intervals: int = DEFAULT_INTERVALS,
    ) -> None:
        inputs.check_option(link, "link", LINKS)
        size, self.link = inputs.as_size(num_features, "num_features"), link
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
        y: ArrayLike | Censored,
        *,
        key: PRNGKeyArray,
        weights: ArrayLike | None = None,
        link: str = "logit",
        domain: str = "box",
        width: int = DEFAULT_WIDTH,
        num_intervals: int = DEFAULT_INTERVALS,
    ) -> N3POM:
        """An untrained model with the scaling and range of `[n, d]` and `[n]` data, near their linear fit.

        `domain` is `"box"` or `"ball"`: the smallest that holds every standardized row.
        """
        inputs.check_option(domain, "domain", DOMAINS)
        sample = Sample.of(x, y, weights)
        result = start_from_data(as_link(link), domain, *network_sizes(width, num_intervals), key, sample)
        curves, frame = report(result, sample.why_invalid)
        return assemble(curves, frame, link)

    def log_prob(self, x: ArrayLike, y: ArrayLike | Censored) -> Float[Array, "*batch"]:
        """The log-density per unit of `y`, or the log-probability of a `Censored` row's interval.

        It is NaN where a model trained without `mps()` has a falling CDF. The leading axes of `x` broadcast
        against `y`, here as in the other methods.
        """
        if isinstance(y, Censored):
            return self._at_rows(Distribution.log_prob, x, {"y": y}, y.why_invalid)
        return self._at_responses(Distribution.log_prob, x, y)

    def pdf(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """The density per unit of `y`."""
        return jnp.exp(self._at_responses(Distribution.log_prob, x, y))

    def cdf(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """`P(Y <= y | x)`."""
        return self._at_responses(Distribution.cdf, x, y)

    def survival(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """`P(Y > y | x)`, with all its digits in the upper tail."""
        return jnp.exp(-self.cumulative_hazard(x, y))

    def hazard(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """The density over the survival function."""
        return self._at_responses(Distribution.hazard, x, y)

    def cumulative_hazard(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """Minus the logarithm of the survival function."""
        return self._at_responses(Distribution.cumulative_hazard, x, y)

    def mean(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """`E[Y | x]`, by quadrature. Like `quantile`, it needs `margin() >= 0`."""
        return self._at_rows(Distribution.mean, x, {}, _not_monotone)

    def quantile(self, x: ArrayLike, p: ArrayLike) -> Float[Array, "*batch"]:
        """The `y` at which `cdf` is `p`. Like `sample`, it needs `margin() >= 0`."""
        levels = inputs.as_array(p, "p")
        xp = np if isinstance(levels, np.ndarray) else jnp  # 1 - 1e-9 would round to 1 on the device.
        levels = xp.asarray(levels, xp.promote_types(levels.dtype, np.float32))
        with np.errstate(divide="ignore", invalid="ignore"):
            logits = xp.log(levels) - xp.log1p(-levels)
        bad_levels = must(p, "p", lambda p: (p >= 0) & (p <= 1), "in [0, 1]")
        return self._at_rows(Distribution.quantile, x, {"p": Precise(logits)}, bad_levels, _not_monotone)

    def sample(self, key: PRNGKeyArray, x: ArrayLike, *, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """Draw a response for each row of `x`, `shape` times over. A stack of models shares its noise."""
        logits = jax.random.logistic(key, inputs.as_shape(shape) + inputs.as_rows(x, "x").shape[:-1])
        return self._at_rows(Distribution.quantile, x, {"shape": Precise(logits)}, _not_monotone)

    def effects(self, y: ArrayLike) -> Float[Array, "*batch d"]:
        """`s(y)`. Under the logit, one more unit of `x[k]` multiplies the odds of exceeding `y` by `exp(s[k])`."""
        return report(_evaluate(Distribution.effects, self, Precise.of(y, "y")), has_nan(y, "y"))

    def margin(self) -> Float[Array, ""]:
        """A lower bound on the logit's slope, in standard units. At 0 or more, every `x` has a monotone CDF."""
        return _evaluate(Distribution.margin, self)[0]

    def penalty(self, strength: ArrayLike = DEFAULT_PENALTY) -> Float[Array, ""]:
        """The roughness penalty of `n3pom.fit`, to add to the summed negative `log_prob`.

        `strength` is one number, or one for each covariate as in a fit's `penalty`.
        """
        amount = as_strength(strength, "strength", self.curves.v2.shape[-1])
        return report(_evaluate(Distribution.penalty, self, amount), bad_amounts(strength, "strength"))

    def _at_responses(self, kernel: Callable, x: ArrayLike, y: ArrayLike) -> Array:
        if isinstance(y, Censored):
            raise TypeError("only log_prob takes a Censored; pass plain values of y here.")
        return self._at_rows(kernel, x, {"y": Precise.of(y, "y")}, has_nan(y, "y"))

    def _at_rows(self, kernel: Callable, x: ArrayLike, values: dict[str, Any], *causes: Cause) -> Array:
        rows, size = Precise.of(x, "x", ndim=1), self.curves.v2.shape[-1]
        if rows.high.shape[-1] != size:
            raise ValueError(f"x must have {size} covariates on its last axis, but has shape {rows.high.shape}.")
        shapes = {name: jax.tree.leaves(value)[0].shape for name, value in values.items()}
        inputs.broadcast_shape(**{"x without its last axis": rows.high.shape[:-1]}, **shapes)
        result = _evaluate(kernel, self, rows, *values.values())
        return report(result, must(rows.high, "x", np.isfinite, "finite"), *causes)


def _not_monotone() -> str:
    return "margin() is not 0 or more, so the model's CDF may fall. Train it with mps() last in the Optax chain."


def as_strength(value: ArrayLike, name: str, num_features: int) -> inputs.Data:
    amount = inputs.as_amounts(value, name)
    if amount.shape not in [(), (num_features,)]:
        raise ValueError(f"{name} must be one number or one per covariate, but has shape {amount.shape}.")
    return amount


def network_sizes(width: int, num_intervals: int) -> tuple[int, int]:
    return inputs.as_size(width, "width"), inputs.as_size(num_intervals, "num_intervals")


def assemble(curves: Curves, frame: Frame, link: str) -> N3POM:
    """A model from its parts, made as JAX makes one from its leaves."""
    model = object.__new__(N3POM)
    object.__setattr__(model, "curves", curves)
    object.__setattr__(model, "frame", frame)
    object.__setattr__(model, "link", link)
    return model


def widened(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x, inputs.float_dtype(x)), tree)


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(kernel: Callable, model: N3POM, *arguments: Any) -> tuple[Array, Array]:
    """Run a kernel on each model of a stack, whose axes come first in the result."""

    def one(model: N3POM) -> tuple[Array, Array]:
        value, ok = kernel(Distribution(model.curves, lax.stop_gradient(model.frame), LINKS[model.link]), *arguments)
        return spoil(value, ok), ok

    value, ok = over_leading(one, model.curves.intercept.ndim)(widened(model))
    return value, ok.all()
