"""The monotonicity-preserving step."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxrank._core.batching import anywhere, over_leading
from jaxrank._core.inputs import check_option
from jaxrank.ordinal._curves import Curves
from jaxrank.ordinal._domain import Domain
from jaxrank.ordinal._levels import POM, Cumulative
from jaxrank.ordinal._model import N3POM, widened
from jaxrank.ordinal._repair import BOUNDS, LEAST_GAP, damped, increasing, least_slopes, lifted, limited, repaired


def mps(bound: str = "cell") -> optax.GradientTransformation:
    """Keep every `N3POM` and `POM` in the parameters monotone (the MPS of Okuno and Harada, 2024). Chain it last.

    A step that keeps the model within the bound passes unchanged, as do the updates of everything else,
    and the model's scaling and domain never move. A `POM` whose thresholds would cross gets the nearest
    strictly increasing ones. `update` needs `params`.

    Args:
        bound: `"cell"` bounds the effects' slopes on a fine grid, and repairs the units at fault.
            `"paper"` is the paper's Theorem 2, several times stricter, which shrinks the whole network.

    Example:
        >>> model = N3POM(1, response_range=(0, 1), domain=(-1, 1), key=jax.random.key(0))
        >>> optimizer = optax.chain(optax.sgd(100.0), mps())
        >>> grads = jax.grad(lambda model: -model.log_prob([1.0], 0.9))(model)
        >>> updates, _ = optimizer.update(grads, optimizer.init(model), model)
        >>> bool(optax.apply_updates(model, updates).margin() >= 0)
        True
    """
    check_option(bound, "bound", BOUNDS)

    def constrain(update: Any, model: Any) -> Any:
        if isinstance(update, Curves):
            raise ValueError("mps() needs the whole N3POM in params: its curves alone do not hold the domain.")
        if not isinstance(update, N3POM | Cumulative):
            return update
        own, model = _unmasked((update, model))
        parts: tuple
        if isinstance(own, N3POM):
            parts = _curve_updates(bound, own.curves, model), _still(own.frame)
        else:
            parts = _threshold_updates(own.thresholds, model), (own.coefficients, _still(own.digits))
        return jax.tree.unflatten(jax.tree.structure(update), jax.tree.leaves(parts))

    def update_fn(updates: Any, state: optax.OptState, params: Any = None) -> tuple[Any, optax.OptState]:
        if params is None:
            raise ValueError("mps() needs the parameters: call optimizer.update(grads, state, params).")
        kinds = N3POM | Curves | Cumulative | None
        return jax.tree.map(constrain, updates, params, is_leaf=lambda x: isinstance(x, kinds)), state

    return optax.GradientTransformation(lambda params: optax.EmptyState(), update_fn)


def check_optimizer(optimizer: optax.GradientTransformation | None) -> None:
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an Optax transformation, such as optax.adam(0.01), but is {optimizer!r}.")


def _is_none(x: Any) -> bool:
    return x is None


def _unmasked(tree: Any) -> Any:
    """With `None` for the arrays that `optax.partition` has given to another optimizer."""

    def is_masked(x: Any) -> bool:
        return isinstance(x, optax.MaskedNode)

    return jax.tree.map(lambda x: None if is_masked(x) else x, tree, is_leaf=is_masked)


def _still(updates: Any) -> Any:
    # Adding -0.0 changes no bit of any number, not even of -0.0.
    return jax.tree.map(lambda x: jnp.full_like(x, -0.0), updates)


def _threshold_updates(updates: Array | None, model: Cumulative) -> Array | None:
    if updates is None or not isinstance(model, POM):
        return updates
    return _order(updates, model.thresholds)


@jax.jit
def _order(updates: Array, params: Array) -> Array:
    return over_leading(_order_one, params.ndim - 1)(updates, params)


def _order_one(updates: Array, params: Array) -> Array:
    """The updates, changed if need be so that `params + updates` increases, as it rounds."""
    # An infinite threshold marks an end level that never occurs, and weight decay would make it NaN.
    closed = jnp.isinf(params)
    updates = jnp.where(closed, 0, updates)
    proposed = widened((params + updates).astype(params.dtype))
    # Half the gap, so that repaired thresholds stay fine; and room for a rounding that XLA may skip here.
    eps = float(jnp.finfo(params.dtype).eps)
    crowded = jnp.diff(proposed) < LEAST_GAP / 2 + 2 * eps * jnp.abs(proposed[1:])
    fine = ~crowded.any() & ~jnp.any(jnp.isinf(proposed) & ~closed)

    def repair() -> Array:
        target = increasing(jnp.where(closed, jnp.sign(proposed) * 1e30, jnp.clip(proposed, -1e12, 1e12)))
        sizes = widened(jnp.where(closed, 0, jnp.abs(params)))

        def part(least: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            value, size = pair
            value = jnp.maximum(value, least + 2 * eps * size)
            return value + LEAST_GAP / 2 + 4 * eps * (jnp.abs(value) + size), value

        _, target = lax.scan(part, jnp.array(-jnp.inf, target.dtype), (target, sizes))
        return jnp.where(fine | closed | (target == proposed), updates, (target - params).astype(updates.dtype))

    return lax.cond(anywhere(~fine), repair, lambda: updates)


def _curve_updates(bound: str, updates: Curves, model: N3POM) -> Curves:
    if all(x is None for x in (updates.slopes, updates.w1, updates.v1, updates.w2)):
        return updates
    if updates.slopes is None:
        raise ValueError("mps() must be able to raise an N3POM's slopes, but their update is None.")
    if any(x is None for x in jax.tree.leaves((model.curves, model.frame.domain), _is_none)):
        raise ValueError("mps() needs all of an N3POM in params, also the arrays that are frozen.")
    return _constrain(bound, updates, model.curves, model.frame.domain)


@functools.partial(jax.jit, static_argnums=0)
def _constrain(bound: str, updates: Curves, params: Curves, domain: Domain) -> Curves:
    return over_leading(functools.partial(_constrain_one, bound), params.slopes.ndim - 1)(updates, params, domain)


def _constrain_one(bound: str, updates: Curves, params: Curves, domain: Domain) -> Curves:
    """The updates, changed if need be so that `params + updates` is within the bound, as it rounds."""
    domain = widened(domain)

    def applied(updates: Curves) -> Curves:
        def add(update: Array | None, param: Array) -> Array:
            return param if update is None else (param + update).astype(param.dtype)

        return widened(jax.tree.map(add, updates, params, is_leaf=_is_none))

    proposed = applied(updates)
    within = jnp.stack(jax.tree.leaves(jax.tree.map(jnp.array_equal, limited(proposed), proposed))).all()
    fine = within & jnp.all(jnp.abs(proposed.slopes) >= least_slopes(bound, proposed, domain))

    def toward(target: Curves) -> Curves:
        def change(update: Array | None, new: Array, old: Array, param: Array) -> Array | None:
            return None if update is None else jnp.where(new == old, update, (new - param).astype(update.dtype))

        return jax.tree.map(change, updates, target, proposed, params, is_leaf=_is_none)

    def repair() -> Curves:
        # A first layer whose update is all 0 was frozen by `optax.set_to_zero`.
        first_layer = (x is not None and x.any() for x in (updates.w1, updates.v1))
        target = damped(proposed, widened(params)) if bound == "cell" else proposed
        target = repaired(bound, target, domain, (*first_layer, updates.w2 is not None))
        # Adding a change to a much larger parameter rounds, so the values that will result are checked again.
        least = least_slopes(bound, applied(toward(target)), domain)
        slack = 4 * jnp.finfo(params.slopes.dtype).eps * (jnp.abs(params.slopes) + least)
        return jax.tree.map(functools.partial(jnp.where, fine), updates, toward(lifted(target, least + slack)))

    return lax.cond(anywhere(~fine), repair, lambda: updates)
