"""Minibatch training of any model that has a `log_prob`."""

import contextlib
import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, PRNGKeyArray
lazy from tqdm.auto import tqdm

from jaxrank._core import inputs
from jaxrank._core.batching import in_chunks
from jaxrank._core.checks import bad_amounts, report, spoil, valid_amounts
from jaxrank._core.inputs import ArrayLike
from jaxrank.inference._fit import FitError
from jaxrank.ordinal._cumulative._data import Observations, Options
from jaxrank.ordinal._cumulative._fit import fit_fields
from jaxrank.ordinal._curves import DEFAULT_PENALTY
from jaxrank.ordinal._exact import minus_product
from jaxrank.ordinal._levels import NPOM, Cumulative, Digits, as_levels
from jaxrank.ordinal._minibatch import Table, batch_rows
from jaxrank.ordinal._model import N3POM
from jaxrank.ordinal._mps import check_optimizer, mps
from jaxrank.ordinal._units import Affine, Precise

_LEAST_STEPS, _PASSES = 3000, 5
_STEPS_PER_CALL = 100
_PILOT_ROWS, _PILOT_PARAMS = 50_000, 500
_QUIET_SECONDS = 5.0


def train[Model](
    model: Model,
    x: Any,
    y: Any,
    *,
    key: PRNGKeyArray,
    weights: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int | None = None,
    batch_size: int = 512,
    penalty: ArrayLike = DEFAULT_PENALTY,
    progress: bool = True,
) -> Model:
    """Maximize a model's likelihood on minibatches, with `mps()` after every step, and return the trained model.

    Args:
        model: An `N3POM`, a `POM`, or any Equinox module whose `log_prob(x, y)` gives one value for each row.
            All its floating-point arrays are trained.
        x, y: Arrays, or pytrees of them such as `Censored`, with the rows on their first axis.
        key: Seeds the order of the rows.
        weights: A row counts as this many repeated rows. Rows of weight 0 may hold NaN.
        optimizer: Any Optax optimizer. By default, Adam at a rate that falls to 0 along a cosine; a bare `POM` or
            `NPOM` then starts from the POM fitted to a sample of the rows, if that is better than its own start.
        num_steps: By default, enough for five passes over the rows, and at least 3,000.
        batch_size: Rows in each step.
        penalty: The strength in each `N3POM.penalty`, which is added to the loss summed over all rows.
        progress: Whether to show a bar once the steps have taken five seconds.

    Raises:
        ValueError: If a row has no finite `log_prob` at the start.
        FitError: If the loss diverges. Under `jit` or `vmap`, either fault gives a model of NaN.

    Example:
        >>> from jaxrank.ordinal import POM
        >>> x, key = jax.random.normal(jax.random.key(0), (5000, 1)), jax.random.key(1)
        >>> y = POM([-1.0, 1.0], [2.0]).sample(key, x)
        >>> round(float(train(POM([0.0, 1.0], [0.0]), x, y, key=key).coefficients[0]))
        2
    """
    if not callable(getattr(model, "log_prob", None)) or not jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array)):
        raise TypeError(f"model must be an Equinox module with arrays and log_prob(x, y), not {type(model).__name__}.")
    check_optimizer(optimizer)
    strength = inputs.as_amounts(penalty, "penalty")
    if strength.ndim:
        raise ValueError(f"penalty must be one number, but has shape {strength.shape}.")
    report((None, valid_amounts(strength)), bad_amounts(penalty, "penalty"))
    given = table = Table.of(x, y, weights)
    size = len(table.weights)
    batch_size = min(inputs.as_size(batch_size, "batch_size"), size)
    if num_steps is None:
        num_steps = max(_LEAST_STEPS, -(-_PASSES * size // batch_size))
    plan = _Plan(optimizer, inputs.as_size(num_steps, "num_steps"), batch_size)

    start: Any = model
    if isinstance(model, Cumulative):
        start, z, units = _standardized(model, model._rows(table.x), table.weights)
        table = table._replace(x=z)
        if optimizer is None and start.thresholds.size + z.shape[1] <= _PILOT_PARAMS:
            start = _piloted(start, table._replace(y=as_levels(table.y)), key, batch_size)
    # Only a model's own code knows what to subtract from its inputs, so it has to see all their digits.
    wide = not inputs.is_traced(model, table, key, strength) and table.needs_float64()
    if wide:  # JAX remembers a NumPy array in 32 bits once a jitted function has closed over it, but not a new view.
        start, table = jax.tree.map(lambda x: x.view() if isinstance(x, np.ndarray) else x, (start, table))
    with jax.enable_x64() if wide else contextlib.nullcontext():
        trained = _descend(plan, start, jax.device_put(table), key, jnp.asarray(strength), progress, (model, given))
    if wide:  # JAX cannot use float64 arrays of its own from here on.
        trained = jax.tree.map(lambda old, new: np.asarray(new) if inputs.would_round(old) else new, start, trained)
    return _in_units(trained, units) if isinstance(model, Cumulative) else trained


class _Plan(NamedTuple):
    optimizer: optax.GradientTransformation | None
    num_steps: int
    batch_size: int

    def chain(self, model: Any) -> optax.GradientTransformationExtraArgs:
        if self.optimizer is not None:
            return optax.chain(self.optimizer, mps())
        # A bare model is in standard units and may have far to go; a network's layers need smaller steps.
        peak = 0.03 if isinstance(model, N3POM | Cumulative) else 0.01
        rate = optax.warmup_cosine_decay_schedule(peak / 10, peak, self.num_steps // 50, self.num_steps)
        return optax.chain(optax.adam(rate, b2=0.99), mps())


def _descend(
    plan: _Plan, model: Any, table: Table, key: Array, strength: Array, progress: bool, given: tuple[Any, Table]
) -> Any:
    before, finite = _score(model, table, plan.batch_size)
    valid = report((finite.all(), finite.all()), lambda: _why_bad_row(*given, int(finite.argmin())))
    params, rest = eqx.partition(model, eqx.is_inexact_array)
    # A weakly typed array would change its type in the first step.
    params = jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.result_type(x)), params)
    state = params, _first_state(plan, params)
    traced = inputs.is_traced(before, state, key, strength)
    stride = plan.num_steps if traced else _STEPS_PER_CALL
    if progress and not traced:  # Compile first, which would otherwise make a short run look long.
        _steps(plan, state, rest, table, key, strength, np.zeros(2, np.int32))
    with tqdm(total=plan.num_steps, unit="step", delay=_QUIET_SECONDS, disable=traced or not progress) as bar:
        for first in range(0, plan.num_steps, stride):
            last = min(first + stride, plan.num_steps)
            state, loss = _steps(plan, state, rest, table, key, strength, np.array([first, last], np.int32))
            if not traced:
                if not math.isfinite(loss):
                    raise FitError(f"the loss is {loss} between steps {first} and {last}. {_remedy(model, table)}")
                bar.set_postfix_str(f"loss={loss:.4f}", refresh=False)
                bar.update(last - first)
    after, _ = _score(eqx.combine(state[0], rest), table, plan.batch_size)
    # `mps()` holds a diverging model at finite values, so a loss that is merely huge must be caught too.
    ok = valid & jnp.isfinite(loss) & (after > before - 0.5)
    if not traced and not ok:
        raise FitError(f"the mean log_prob fell from {before:.4g} to {after:.4g}. {_remedy(model, table)}")
    return eqx.combine(jax.tree.map(lambda x: spoil(x, ok), state[0]) if traced else state[0], rest)


def _why_bad_row(model: Any, table: Table, row: int) -> str:
    """Host only. The model itself knows what is wrong, and says so when it is not traced."""
    try:
        cause = f"it is {model.log_prob(*table.take(slice(row, row + 1)))[0]}."
    except ValueError as error:
        cause = f"given that row alone, the model says: {error}"
    return f"log_prob must be finite at the start, but is not in row {row} (drop it, or give it weight 0): {cause}"


def _remedy(model: Any, table: Table) -> str:
    for leaf in jax.tree.leaves(table.x):
        if (bad := ~np.isfinite(leaf).reshape(len(leaf), -1).all(1)).any():
            return f"Row {bad.argmax()} of x is not finite, which can spoil the gradient."
    if any(isinstance(x, NPOM) for x in jax.tree.leaves(model, lambda x: isinstance(x, NPOM))):
        return "An NPOM's curves can cross at a row, which mps() does not prevent. Use npom.fit, or a POM or N3POM."
    return "Training diverged: lower the learning rate, or standardize a network's inputs."


@eqx.filter_jit
def _score(model: Any, table: Table, batch_size: int) -> tuple[Array, Array]:
    """The weighted mean of `log_prob`, and which rows are valid."""

    def of_chunk(x: Any, y: Any) -> Array:
        values, size = model.log_prob(x, y), len(jax.tree.leaves(y)[0])
        if values.shape != (size,):
            raise ValueError(
                f"log_prob must give one value for each row, but gives shape {values.shape} for {size} rows. "
                "Is y a column? To train a stack of models, use jax.vmap."
            )
        return values

    values = in_chunks(of_chunk, 2**26, least=batch_size)(table.x, table.y)
    return jnp.sum(table.weights / table.weights.sum() * values), jnp.isfinite(values) | (table.weights == 0)


@eqx.filter_jit
def _first_state(plan: _Plan, params: Any) -> optax.OptState:
    return plan.chain(params).init(params)


@eqx.filter_jit
def _steps(
    plan: _Plan, state: tuple, rest: Any, table: Table, key: Array, strength: Array, span: np.ndarray
) -> tuple[tuple, Array]:
    """The steps from `span[0]` to `span[1]`, and their mean loss per unit of weight."""
    optimizer, size, total = plan.chain(state[0]), len(table.weights), table.weights.sum()
    rows_of = batch_rows(key, size, plan.batch_size)

    def loss(rows: Array, params: Any) -> Array:
        model = eqx.combine(params, rest)
        heads = [x for x in jax.tree.leaves(model, lambda x: isinstance(x, N3POM)) if isinstance(x, N3POM)]
        roughness = sum(head.penalty(strength).sum() for head in heads)
        return roughness / total - jnp.mean(table.weights[rows] * (size / total) * model.log_prob(*table.take(rows)))

    def step(index: Array, carry: tuple) -> tuple:
        (params, moments), losses = carry
        value_fn = functools.partial(loss, rows_of(index))
        value, grad = jax.value_and_grad(value_fn)(params)
        updates, moments = optimizer.update(grad, moments, params, value=value, grad=grad, value_fn=value_fn)
        return (optax.apply_updates(params, updates), moments), losses + value.astype(losses.dtype)

    state, losses = lax.fori_loop(span[0], span[1], step, (state, jnp.zeros((), total.dtype)))
    return state, losses / jnp.maximum(span[1] - span[0], 1)


@jax.jit
def _standardized(model: Cumulative, x: Precise, weights: Array) -> tuple[Cumulative, Array, Affine]:
    """The same model on standardized covariates, where one learning rate suits every coefficient."""
    if model.thresholds.ndim > 1 or x.high.ndim != 2:
        raise ValueError(f"a {type(model).__name__} needs x of shape [n, d]. To train a stack of models, use jax.vmap.")
    # A bad row must stay the only one, so that it can be named.
    share = jnp.where(jnp.isfinite(x.high).all(1), weights, 0)[:, None]
    share, anchor = share / share.sum(), share.argmax()
    origin = x.high[anchor].astype(inputs.float_dtype(x.high, model.coefficients))
    first = x.minus(origin)[anchor]
    offsets = jnp.where(share > 0, x.minus(origin) - first, 0)
    mean = jnp.sum(share * offsets, 0)
    size = jnp.abs(offsets).max(0)  # Squares could leave the range of float32.
    spread = size * jnp.sqrt(jnp.sum(share * ((offsets - mean) / size) ** 2, 0))
    units = Affine(origin, first + mean, jnp.where(spread > 0, spread, 1))
    slopes = jnp.atleast_2d(model.coefficients)
    cuts = minus_product(model.thresholds, origin, slopes) + model._remainders() - (slopes * units.shift).sum(-1)
    digits = jax.tree.map(jnp.zeros_like, model.digits)
    return _replaced(model, cuts, model.coefficients * units.scale, digits), units(x), units


@functools.partial(jax.jit, static_argnums=3)
def _piloted(model: Cumulative, table: Table, key: Array, batch_size: int) -> Cumulative:
    """The POM that Newton's method fits to a sample of the rows, if that is a better start.

    Adam moves about 45 units in a run, and skewed or correlated columns can put the maximum thousands away.
    """
    before, finite = _score(model, table, batch_size)
    size = len(table.weights)
    rows = batch_rows(key, size, min(size, _PILOT_ROWS))(jnp.int32(0))
    x, y = table.take(rows)
    data = Observations(Precise(x), y, table.weights[rows])
    found = fit_fields(Options(model.link, model.num_levels), data, jnp.zeros(()))["params"]
    pilot = _replaced(model, found.thresholds, found.coefficients, model.digits)
    pilot = jax.tree.map(lambda new, old: jnp.broadcast_to(new, old.shape).astype(old.dtype), pilot, model)
    better = finite.all() & (_score(pilot, table, batch_size)[0] > before)
    return jax.tree.map(functools.partial(jnp.where, better), pilot, model)


@jax.jit
def _in_units(model: Cumulative, units: Affine) -> Cumulative:
    coefficients = model.coefficients / units.scale
    slopes = jnp.atleast_2d(coefficients)
    cuts = model.thresholds + (slopes * units.shift).sum(-1)
    thresholds = minus_product(cuts, -units.origin, slopes)
    if coefficients.ndim == 1:  # Rounding could swap the ends of a rare level.
        thresholds = lax.cummax(thresholds)
    remainders = jnp.where(jnp.isinf(cuts), 0, cuts - minus_product(thresholds, units.origin, slopes))
    return _replaced(model, thresholds, coefficients, Digits(units.origin, remainders))


def _replaced(model: Cumulative, *parts: Any) -> Cumulative:
    return eqx.tree_at(lambda model: (model.thresholds, model.coefficients, model.digits), model, parts)
