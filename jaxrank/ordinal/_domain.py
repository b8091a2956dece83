"""The sets of standardized covariates on which a model's CDF is kept monotone."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float


def norm(v: Array) -> Array:
    """The Euclidean norm over the last axis, with a finite gradient at 0."""
    return jnp.sqrt(jnp.sum(v**2, axis=-1) + 1e-24)


def clamp(x: Array, lowest: Array | float, highest: Array | float) -> Array:
    """Unlike `jnp.clip`, this keeps the whole derivative at the ends."""
    return jnp.where(x < lowest, lowest, jnp.where(x > highest, highest, x))


class Box(eqx.Module):
    lower: Float[Array, " d"]
    upper: Float[Array, " d"]

    @property
    def radius(self) -> Array:
        return norm(jnp.maximum(-self.lower, self.upper))

    def clip(self, z: Array) -> Array:
        return clamp(z, self.lower, self.upper)

    def support(self, v: Array) -> Array:
        """The largest `v @ z` in the set."""
        return jnp.sum(v * jnp.where(v > 0, self.upper, self.lower), axis=-1)

    def reach(self, error: Array) -> Array:
        """The largest `error @ |z|` in the set."""
        return jnp.sum(error * jnp.maximum(-self.lower, self.upper), axis=-1)


class Ball(eqx.Module):
    radius: Float[Array, ""]

    def clip(self, z: Array) -> Array:
        return z * (self.radius / jnp.maximum(norm(z), self.radius))[..., None]

    def support(self, v: Array) -> Array:
        return self.radius * norm(v)

    reach = support


Domain = Box | Ball
