"""POM and NPOM, the cumulative link models of a response with a few ordered levels, as Equinox modules."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxrank._core import inputs
from jaxrank._core.batching import over_leading
from jaxrank._core.checks import Cause, first_row, has_nan, must, not_finite, on_host, report, spoil
from jaxrank._core.inputs import ArrayLike
from jaxrank.ordinal._exact import minus_product
from jaxrank.ordinal._links import Link, as_link
from jaxrank.ordinal._units import Precise


class Digits(NamedTuple):
    """What keeps a fitted model accurate on covariates that are far from 0. It gets no gradient."""

    origin: Float[Array, " d"]
    """A point near the data. Every choice gives the same model."""

    remainders: Float[Array, " k"]
    """What rounding took from the thresholds."""


class Cumulative(eqx.Module):
    """`P(Y <= k | x) = F(thresholds[k] - effects(k) @ x)`. Leading axes of the fields make a stack of models."""

    thresholds: Float[Array, " k"]
    coefficients: Array
    digits: Digits
    link: str = eqx.field(static=True)
    _varies: ClassVar[bool]

    def __init__(self, thresholds: ArrayLike, coefficients: ArrayLike, link: str = "logit") -> None:
        as_link(link)
        cuts = inputs.as_array(thresholds, "thresholds", ndim=1)
        slopes = inputs.as_array(coefficients, "coefficients", ndim=1)
        if not cuts.shape[-1] or slopes.shape[:-1] != (cuts.shape if self._varies else cuts.shape[:-1]):
            raise ValueError(
                f"for J >= 2 levels, thresholds and coefficients must have shapes [J - 1] and "
                f"{'[J - 1, d]' if self._varies else '[d]'}, but have {cuts.shape} and {slopes.shape}."
            )
        if not inputs.is_traced(cuts, slopes):
            causes = [has_nan(cuts, "thresholds"), not_finite(slopes, "coefficients")]
            for cause in causes if self._varies else [*causes, _unordered(cuts)]:
                if message := cause():
                    raise ValueError(message)
        cuts, slopes = jnp.asarray(cuts), jnp.asarray(slopes)
        dtype = inputs.float_dtype(cuts, slopes)
        self.thresholds, self.coefficients, self.link = cuts.astype(dtype), slopes.astype(dtype), link
        self.digits = Digits(jnp.zeros(cuts.shape[:-1] + slopes.shape[-1:], dtype), jnp.zeros(cuts.shape, dtype))

    @property
    def num_levels(self) -> int:
        return self.thresholds.shape[-1] + 1

    def log_prob(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """`log P(Y = y | x)`. The leading axes of `x` broadcast against `y`, here as in the other methods."""
        return self._at_rows(_log_prob, x, "y", Precise(as_levels(y)), bad_levels(y, self.num_levels))

    def cdf(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "*batch"]:
        """`P(Y <= y | x)`."""
        return self._at_rows(_cdf, x, "y", Precise(as_levels(y)), bad_levels(y, self.num_levels))

    def probabilities(self, x: ArrayLike) -> Float[Array, "*batch levels"]:
        """The probability of every level, on a new last axis."""
        return self._at_rows(_probabilities, x, "y", Precise(np.int32(0)))

    def quantile(self, x: ArrayLike, p: ArrayLike) -> Int32[Array, "*batch"]:
        """The lowest level that can occur at which `cdf` reaches `p`."""
        bad_shares = must(p, "p", lambda p: (p >= 0) & (p <= 1), "in [0, 1]")
        return self._at_rows(_quantile, x, "p", Precise.of(p, "p"), bad_shares)

    def sample(self, key: PRNGKeyArray, x: ArrayLike, *, shape: tuple[int, ...] = ()) -> Int32[Array, "*shape"]:
        """Draw a level for each row of `x`, `shape` times over. A stack of models shares its noise."""
        logits = jax.random.logistic(key, inputs.as_shape(shape) + inputs.as_array(x, "x", ndim=1).shape[:-1])
        return self._at_rows(_sample, x, "shape", Precise(logits))

    def effects(self, y: ArrayLike) -> Float[Array, "*batch d"]:
        """`s(y)`: one more unit of covariate `k` lowers the link of `P(Y <= y)` by `s[k]`, so it raises the response.

        Under the logit link, it multiplies the odds of exceeding `y` by `exp(s[k])`. An NPOM has none at its top level.
        """
        size = self.num_levels - self._varies
        return report(_effects(self, as_levels(y)), bad_levels(y, size, "a level below the top one" * self._varies))

    def _remainders(self) -> Array:
        """Those too large to be rounding belong to thresholds that have since been replaced, as by `eqx.tree_at`."""
        remainders = lax.stop_gradient(self.digits.remainders)
        return jnp.where(jnp.abs(remainders) > 4 * np.finfo(np.float32).eps * jnp.abs(self.thresholds), 0, remainders)

    def _at_rows(self, kernel: Callable, x: ArrayLike, name: str, values: Precise, *causes: Cause) -> Array:
        rows = self._rows(x)
        inputs.broadcast_shape(**{"x without its last axis": rows.high.shape[:-1], name: values.high.shape})
        falling = functools.partial(self._why_crossed, rows) if self._varies else _unordered(self.thresholds)
        return report(_evaluate(kernel, self, rows, values), not_finite(x, "x"), *causes, falling)

    def _rows(self, x: ArrayLike) -> Precise:
        rows, size = Precise.of(x, "x", ndim=1), self.coefficients.shape[-1]
        if rows.high.shape[-1] != size:
            raise ValueError(f"x must have {size} covariates on its last axis, but has shape {rows.high.shape}.")
        return rows

    def _why_crossed(self, rows: Precise) -> str:
        index, _ = first_row(on_host(_gaps(self, rows)) < 0, "")
        depth = self.thresholds.ndim - 1
        row = index[depth:-1]
        place = "x" if not row else f"row {row[0] if len(row) == 1 else row} of x"
        return (
            f"the curves {f'of model {list(index[:depth])} ' * bool(depth)}cross at {place}, where level {index[-1]} "
            "would have a negative probability. x must be where margin(x) >= 0; to widen that region, fit with a "
            "larger penalty or fewer varying columns."
        )


class POM(Cumulative):
    """The proportional odds model (McCullagh, 1980): `P(Y <= k | x) = F(thresholds[k] - x @ coefficients)`.

    The levels are `0..J-1`. The signs are those of R's `clm` and `polr`: a positive coefficient raises the response.

    Args:
        thresholds: `[J - 1]`, never decreasing. Equal or infinite ones give a level probability 0.
        coefficients: `[d]`.
        link: The inverse of `F`: `"logit"`, `"probit"`, `"cloglog"` (proportional hazards) or `"loglog"`.

    Example:
        >>> model = POM([0.0, 1.0], [2.0])
        >>> [round(p, 3) for p in model.probabilities([0.5]).tolist()]
        [0.269, 0.231, 0.5]
    """

    _varies = False


class NPOM(Cumulative):
    """The non-proportional odds model: `P(Y <= k | x) = F(thresholds[k] - x @ coefficients[k])`.

    Curves that are not parallel cross at some `x`, which then has no distribution. There, every method raises an
    error that names the row, or gives NaN (-1 for a level) under tracing. `margin` finds such rows.

    Args:
        thresholds: `[J - 1]`.
        coefficients: `[J - 1, d]`.
        link: As in `POM`.

    Example:
        >>> model = NPOM([-1.0, 1.0], [[-1.0], [1.0]])
        >>> model.margin([[0.0], [2.0]]).tolist()
        [2.0, -2.0]
    """

    _varies = True

    def margin(self, x: ArrayLike) -> Float[Array, "*batch"]:
        """The least gap between adjacent curves at each row of `x`. At 0 or more, the row has a distribution."""
        return report(margins(self, self._rows(x)), not_finite(x, "x"))


def as_levels(y: ArrayLike) -> inputs.Data:
    """Levels of which no bad one wraps or rounds into a good one."""
    levels = inputs.as_array(y, "y")
    if not inputs.would_round(levels) or not levels.size:
        return levels
    return inputs.as_indices(levels.reshape(-1), "y").reshape(levels.shape)


def bad_levels(y: ArrayLike, size: int, what: str = "", where: ArrayLike | None = None) -> Cause:
    def cause() -> str | None:
        requirement = f"{what or 'a level'}, a whole number in 0..{size - 1}"
        message = must(y, "y", lambda y: np.isin(y, np.arange(size)), requirement, where)()
        shifted = message and not what and np.isin(on_host(y), np.arange(1, size + 1)).all()
        return f"{message} It looks 1-based: subtract 1." if shifted else message

    return cause


def _unordered(thresholds: ArrayLike) -> Cause:
    def cause() -> str | None:
        cuts = on_host(thresholds)
        if not (falls := (cuts[..., 1:] < cuts[..., :-1]).any(-1)).any():
            return None
        return (
            f"thresholds must be in increasing order, but are {cuts[first_row(falls, '')[0]]}. "
            "In training, chain mps() last to keep them so."
        )

    return cause


class _Ends(NamedTuple):
    """Each level as an interval on the scale of the link, on the last axis. Crossed ends are made equal."""

    lower: Array
    upper: Array
    gaps: Array
    """Negative where the ends were crossed, and infinite for an end level or one that never occurs."""

    @classmethod
    def of(cls, model: Cumulative, x: Precise) -> _Ends:
        cuts, origin, remainders = model.thresholds, lax.stop_gradient(model.digits.origin), model._remainders()
        slopes = model.coefficients if model._varies else model.coefficients[None]
        shifts = jnp.matmul(x.minus(origin), slopes.T, precision="highest")
        curves = minus_product(cuts, origin, slopes) + remainders - shifts
        edge = jnp.full_like(curves[..., :1], jnp.inf)
        lower, upper = jnp.concatenate([-edge, curves], -1), jnp.concatenate([curves, edge], -1)
        # Parallel curves are judged by their thresholds, so that rounding neither parts nor crosses them.
        parallel = jnp.pad((slopes[1:] == slopes[:-1]).all(-1), 1) if model._varies else jnp.array(True)
        steps, rests = (jnp.pad(jnp.diff(v), 1, constant_values=1) for v in (cuts, remainders))
        empty = parallel & (steps == 0) & (rests == 0) | (lower == upper) & jnp.isinf(upper)
        gaps = jnp.where(parallel, jnp.where(steps < 0, steps, jnp.maximum(upper - lower, 0)), upper - lower)
        return cls(jnp.where(empty | (lower > upper), upper, lower), upper, jnp.where(empty, jnp.inf, gaps))


def _each(function: Callable, model: Cumulative) -> Any:
    """Run a function on each model of a stack, whose axes come first in the result."""
    wide = jax.tree.map(lambda x: jnp.asarray(x, inputs.float_dtype(x)), model)
    return over_leading(function, model.thresholds.ndim - 1)(wide)


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(kernel: Callable, model: Cumulative, x: Precise, values: Precise) -> tuple[Array, Array]:
    def one(model: Cumulative) -> tuple[Array, Array]:
        ends = _Ends.of(model, x)
        value, ok = kernel(as_link(model.link), ends, values)
        ok = ok & jnp.isfinite(x.high).all(-1) & ~(ends.gaps < 0).any(-1)
        # A failed fit in a stack is no fault of the input.
        return spoil(value, ok & ~jnp.isnan(ends.upper).any(-1)), ok

    value, ok = _each(one, model)
    return value, ok.all()


@jax.jit
def _gaps(model: Cumulative, x: Precise) -> Array:
    return _each(lambda model: _Ends.of(model, x).gaps, model)


@jax.jit
def margins(model: Cumulative, x: Precise) -> tuple[Array, Array]:
    ok = jnp.isfinite(x.high).all(-1)
    return _each(lambda model: spoil(_Ends.of(model, x).gaps.min(-1), ok), model), ok.all()


@jax.jit
def _effects(model: Cumulative, y: Array) -> tuple[Array, Array]:
    levels = inputs.to_int32(y)
    ok = (levels >= 0) & (levels < model.num_levels - model._varies)

    def one(model: Cumulative) -> Array:
        return spoil(model.coefficients[levels] if model._varies else model.coefficients[None][0 * levels], ok)

    return _each(one, model), ok.all()


def _at_level(ends: _Ends, y: Precise) -> tuple[Array, Array, Array]:
    chosen = inputs.to_int32(y.high)[..., None] == jnp.arange(ends.upper.shape[-1])
    return jnp.where(chosen, ends.lower, 0).sum(-1), jnp.where(chosen, ends.upper, 0).sum(-1), chosen.any(-1)


def _log_prob(link: Link, ends: _Ends, y: Precise) -> tuple[Array, Array]:
    lower, upper, ok = _at_level(ends, y)
    # Added to the value, so that the NaN of a bad row reaches its gradient even if its interval is empty.
    taint = jnp.where(jnp.isfinite(ends.upper), ends.upper, 0).sum(-1) * 0
    return link.log_interval(lower, upper) + taint, ok


def _cdf(link: Link, ends: _Ends, y: Precise) -> tuple[Array, Array]:
    _, upper, ok = _at_level(ends, y)
    return link.cdf(upper), ok


def _probabilities(link: Link, ends: _Ends, _: Precise) -> tuple[Array, Array]:
    return jnp.exp(link.log_interval(ends.lower, ends.upper)), jnp.array(True)


def _quantile(link: Link, ends: _Ends, p: Precise) -> tuple[Array, Array]:
    curves = ends.upper[..., :-1]
    share, tail = (v[..., None] for v in (p.minus(jnp.zeros((), curves.dtype)), -p.minus(jnp.ones((), curves.dtype))))
    # The slack lets this invert `cdf` however that was rounded. Near 1, only the survival function has digits.
    short = link.cdf(curves) < share * (1 - 2 * jnp.finfo(curves.dtype).eps)
    far = jnp.where(tail == 0, curves < jnp.inf, link.reflected().cdf(-curves) > tail)
    below = jnp.where(share == 1, far, short) | (curves == -jnp.inf)
    return below.sum(-1, dtype=jnp.int32), ((share >= 0) & (tail >= 0))[..., 0]


def _sample(link: Link, ends: _Ends, logits: Precise) -> tuple[Array, Array]:
    levels = (ends.upper < link.of_logit(logits.high)[..., None]).sum(-1, dtype=jnp.int32)
    return levels, jnp.ones(levels.shape, bool)
