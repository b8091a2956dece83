"""Responses that are known only to lie in an interval."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrank._core import inputs
from jaxrank._core.checks import first_row, must, on_host, report
from jaxrank._core.inputs import ArrayLike
from jaxrank.ordinal._curves import MIDDLE
from jaxrank.ordinal._links import Link
from jaxrank.ordinal._response import Response
from jaxrank.ordinal._units import Precise


class Censored(eqx.Module):
    """Responses with `lower < Y <= upper`, to pass in place of `y`. Equal ends mark an exact value.

    An end may be infinite. Exact rows count by their density, and the others by their probability.

    Example:
        >>> months = Censored.right([5.0, 12.0, 8.0], event=[True, False, True])
        >>> months.shape, months[1:].shape
        ((3,), (2,))
    """

    lower: Precise
    upper: Precise

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        low, high = _split(lower, "lower"), _split(upper, "upper")
        shape = inputs.broadcast_shape(lower=low.high.shape, upper=high.high.shape)
        self.lower, self.upper = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), (low, high))

    @classmethod
    def right(cls, time: ArrayLike, event: ArrayLike) -> Censored:
        """Survival times: exact where `event` is true or 1, and elsewhere known only to exceed `time`."""
        times, flags = _split(time, "time"), inputs.as_array(event, "event")
        inputs.broadcast_shape(time=times.high.shape, event=flags.shape)
        known = (flags == 0) | (flags == 1)
        report((None, known.all()), must(event, "event", lambda x: (x == 0) | (x == 1), "1 (it happened) or 0"))
        return cls(times, _replaced(times, flags != 1, jnp.where(known, jnp.inf, jnp.nan)))

    @classmethod
    def rounded(cls, y: ArrayLike, width: ArrayLike = 1.0) -> Censored:
        """Values that were rounded to the nearest multiple of `width`."""
        (high, low), size = _split(y, "y"), inputs.as_array(width, "width")
        report((None, (size >= 0).all()), must(width, "width", lambda x: x >= 0, "0 or more"))
        return cls(*(Precise(high, low + side * jnp.asarray(size, low.dtype)) for side in (-0.5, 0.5)))

    @classmethod
    def clipped(cls, y: ArrayLike, lowest: ArrayLike = -np.inf, highest: ArrayLike = np.inf) -> Censored:
        """Values with a floor or a ceiling: one that reaches a limit stands for everything beyond it."""
        given, limits = (
            inputs.as_array(y, "y"),
            (inputs.as_array(lowest, "lowest"), inputs.as_array(highest, "highest")),
        )
        inputs.broadcast_shape(y=given.shape, lowest=limits[0].shape, highest=limits[1].shape)
        if jnp.issubdtype(given.dtype, jnp.floating) and given.dtype.itemsize < 8:
            # A value that was clipped in single precision holds the limit as rounded to it.
            limits = limits[0].astype(given.dtype), limits[1].astype(given.dtype)
        values, floor, ceiling = _split(given, "y"), _split(limits[0], "lowest"), _split(limits[1], "highest")
        ordered = _gap(floor, ceiling) >= 0
        report((None, ordered.all()), lambda: "lowest must be at most highest, and both free of NaN.")
        below, above = _gap(floor, values) <= 0, _gap(values, ceiling) <= 0
        values = _where(below, floor, _where(above, ceiling, values))
        return cls(_replaced(values, below, -jnp.inf), _replaced(_replaced(values, above, jnp.inf), ~ordered, jnp.nan))

    @classmethod
    def levels(cls, y: ArrayLike, lowest: int, highest: int) -> Censored:
        """Integer grades from `lowest` to `highest`. Grade `k` is `k ± 0.5`, and the two at the ends are open."""
        grades = inputs.as_array(y, "y")

        def holds(x: Any) -> Any:
            return (x != x) | (x >= lowest) & (x <= highest) & (x % 1 == 0)

        known = holds(grades)
        report((None, known.all()), must(y, "y", holds, f"an integer from {lowest} to {highest}"))
        cells = cls.rounded(grades)
        upper = _replaced(_replaced(cells.upper, grades == highest, jnp.inf), ~known, jnp.nan)
        return cls(_replaced(cells.lower, grades == lowest, -jnp.inf), upper)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.high.shape

    def __len__(self) -> int:
        return len(self.lower.high)

    __iter__ = None  # JAX clamps an index past the end, so iteration by index would never stop.

    def __getitem__(self, rows: object) -> Censored:
        return jax.tree.map(lambda x: x[rows], self)

    def width(self) -> Array:
        """Negative or NaN for a row that is not valid."""
        return _gap(self.lower, self.upper)

    def finite_ends(self) -> Precise:
        """`[2, ...]`, in which an open end repeats the other."""
        lower = _where(jnp.isinf(self.lower.high), self.upper, self.lower)
        upper = _where(jnp.isinf(self.upper.high), self.lower, self.upper)
        return jax.tree.map(lambda *ends: jnp.stack(ends), lower, upper)

    def why_invalid(self, used: np.ndarray | bool = True) -> str | None:
        """Host only."""
        if not (bad := ~(on_host(self.width()) >= 0) & used).any():
            return None
        index, label = first_row(bad, "y")
        lower, upper = (sum(float(on_host(part)[index]) for part in end) for end in (self.lower, self.upper))
        return f"each lower end must be at most its upper end, and free of NaN, but {label} is ({lower}, {upper}]."


class Spans(NamedTuple):
    """Responses in standard units. A row's likelihood follows from a pair of numbers that are linear in the curves."""

    lower: Array
    upper: Array | None = None
    """None if all rows are exact."""

    @classmethod
    def of(cls, y: Precise | Censored, scale: Response) -> tuple[Spans, Array]:
        """Also returns what the change of units adds to each row's log-likelihood."""
        if not isinstance(y, Censored):
            u, log_rate = scale(y)
            return cls(u), log_rate
        (lower, log_rate), (upper, _), width = scale(y.lower), scale(y.upper), y.width()
        # The ends of a narrow interval would cancel, so it counts as its density times its width.
        narrow = upper - lower < 3 * jnp.finfo(lower.dtype).eps ** 0.5
        lower, upper = (jnp.where(narrow, (lower + upper) / 2, end) for end in (lower, upper))
        return cls(lower, upper), jnp.where(narrow, log_rate + jnp.log(jnp.where(narrow & (width > 0), width, 1)), 0)

    def pair(self, logit: Callable[[Array], tuple[Array, Array]]) -> tuple[Array, Array]:
        """`f` at the lower end; and `f` at the upper end, or in an exact row its slope."""
        # An infinite end takes its limit outside the arithmetic, where it would spoil gradients.
        first, slope = logit(jnp.where(jnp.isinf(self.lower), MIDDLE, self.lower))
        if self.upper is None:
            return first, slope
        second, _ = logit(jnp.where(jnp.isinf(self.upper), MIDDLE, self.upper))
        return first, jnp.where(self.exact, slope, second)

    @property
    def exact(self) -> Array:
        return self.lower == (self.lower if self.upper is None else self.upper)

    def log_likelihood(self, link: Link, first: Array, second: Array) -> Array:
        if self.upper is None:
            return link.log_pdf(first) + jnp.log(second)
        exact = self.exact
        lower = jnp.where(exact | jnp.isinf(self.lower), -jnp.inf, first)
        mass = link.log_interval(lower, jnp.where(exact | jnp.isinf(self.upper), jnp.inf, second))
        return jnp.where(exact, link.log_pdf(first) + jnp.log(jnp.where(exact, second, 1)), mass)


def as_response(y: ArrayLike | Censored) -> Precise | Censored:
    return y if isinstance(y, Censored) else Precise.of(y, "y")


def _split(value: ArrayLike, name: str) -> Precise:
    return Precise.of(value, name).as_floats() if not isinstance(value, Precise) else value


def _gap(lower: Precise, upper: Precise) -> Array:
    return upper.high - lower.high + (upper.low - lower.low)


def _where(condition: ArrayLike, first: Precise, second: Precise) -> Precise:
    return Precise(*(jnp.where(condition, *pair) for pair in zip(first, second, strict=True)))


def _replaced(values: Precise, condition: ArrayLike, special: ArrayLike) -> Precise:
    return _where(condition, Precise(special, 0), values)
