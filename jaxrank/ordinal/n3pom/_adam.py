"""Adam, which unlike Newton's method is not troubled by the kinks of the certificate."""

from collections.abc import Callable

import jax
import optax
from jax import Array, lax


def descend[T](loss: Callable[[T, Array], Array], start: T, rate: float, num_steps: int) -> T:
    """The loss also gets the number of the step. The rate decays to 0 along a cosine."""
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, num_steps), b2=0.99)

    def step(count: Array, state: tuple[T, optax.OptState]) -> tuple[T, optax.OptState]:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(params, count), moments)
        return optax.apply_updates(params, updates), moments

    return lax.fori_loop(0, num_steps, step, (start, optimizer.init(start)))[0]
