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
from jaxrank.ordinal._model import N3POM, widened
from jaxrank.ordinal._repair import BOUNDS, least_slopes, lifted, limited, repaired


def mps(bound: str = "cell") -> optax.GradientTransformation:
    """Keep every `N3POM` in the parameters monotone (the MPS of Okuno and Harada, 2024). Chain it last.

    A step that keeps the model within the bound passes unchanged, as do the updates of everything else,
    and the model's scaling and domain never move. `update` needs `params`.

    Args:
        bound: `"cell"` bounds the effects' slopes on a fine grid, and repairs only the units at fault.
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
        if not isinstance(update, N3POM):
            return update
        curves = update.curves
        if any(x is not None for x in (curves.slopes, curves.w1, curves.v1, curves.w2)):
            if curves.slopes is None:
                raise ValueError("mps() must be able to raise an N3POM's slopes, but their update is None.")
            if any(x is None for x in jax.tree.leaves((model.curves, model.frame.domain), _is_none)):
                raise ValueError("mps() needs all of an N3POM in params, also the arrays that are frozen.")
            curves = _constrain(bound, curves, model.curves, model.frame.domain)
        # Adding -0.0 changes no bit of any number, not even of -0.0.
        frame = jax.tree.map(lambda x: jnp.full_like(x, -0.0), update.frame)
        return jax.tree.unflatten(jax.tree.structure(update), jax.tree.leaves((curves, frame)))

    def update_fn(updates: Any, state: optax.OptState, params: Any = None) -> tuple[Any, optax.OptState]:
        if params is None:
            raise ValueError("mps() needs the parameters: call optimizer.update(grads, state, params).")
        return jax.tree.map(constrain, updates, params, is_leaf=lambda x: isinstance(x, N3POM | Curves | None)), state

    return optax.GradientTransformation(lambda params: optax.EmptyState(), update_fn)


def _is_none(x: Any) -> bool:
    return x is None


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
        target = repaired(bound, proposed, domain)
        # Adding a change to a much larger parameter rounds, so the values that will result are checked again.
        least = least_slopes(bound, applied(toward(target)), domain)
        slack = 4 * jnp.finfo(params.slopes.dtype).eps * (jnp.abs(params.slopes) + least)
        return jax.tree.map(functools.partial(jnp.where, fine), updates, toward(lifted(target, least + slack)))

    return lax.cond(anywhere(~fine), repair, lambda: updates)
