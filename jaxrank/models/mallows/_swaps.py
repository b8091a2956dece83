"""Markov chains for a `Mixture`, in which all items try a swap at once."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrank._core import threefry
from jaxrank._core.choice import categorical, choose
from jaxrank.models.mallows._mixtures import Mixture
from jaxrank.models.mallows._sequential import weighted_draws

_NUM_PILOT_SAMPLES = 16384


def default_steps(size: int) -> int:
    """One sweep in about log m has a useful span, and the slowest of m items needs about log m of those."""
    return 200 + 20 * size.bit_length() ** 2


def sample(parts: Mixture, key: Array, num_rows: int, size: int, num_steps: int) -> Array:
    """Swaps can take exponentially long to change component, so chains start in each by its estimated mass."""
    (pilot_key, key), count, dtype = jax.random.split(key), len(parts.settings), parts.settings.dtype
    log_masses = jnp.zeros(1, dtype)
    if count > 1:
        log_weights, _, component = weighted_draws(parts, threefry.as_seeds(pilot_key), _NUM_PILOT_SAMPLES, size)
        own = component == jnp.arange(count)[:, None]
        totals = jax.nn.logsumexp(jnp.where(own, jax.nn.logsumexp(log_weights, axis=1), -jnp.inf), axis=1)
        log_masses = totals - jnp.log(own.sum(1).astype(dtype))

    def draw(seed: Array, num_chains: int) -> Array:
        components = categorical(log_masses, threefry.uniform(seed, 0, (num_chains,), dtype))
        return _run(parts, seed, components, size, num_steps).T

    return threefry.draw_in_chunks(draw, key, num_rows, size)


def _run(parts: Mixture, seed: Array, components: Array, size: int, num_steps: int) -> Array:
    dtype, item = parts.settings.dtype, jnp.arange(size, dtype=jnp.int32)
    spans = jnp.exp(math.log(size) * threefry.uniform(seed, 1, (num_steps,), dtype)).astype(jnp.int32)
    shifts = (threefry.bits(seed, 2, (num_steps,)) >> 2).astype(jnp.int32)
    streams = 3 + jnp.arange(num_steps, dtype=jnp.int32)

    def sweep(state: tuple[Array, Array], step: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], None]:
        (ranks, components), (stream, span, shift) = state, step
        partner = jnp.where((item + shift) // span % 2 == 0, item + span, item - span)
        partner = jnp.where((partner >= 0) & (partner < size), partner, item)
        uniforms = threefry.uniform(seed, stream, (size + 2, len(components)), dtype)
        settings = parts.settings[components]

        def log_factor(position: Array, owner: Array) -> Array:
            return parts.log_factor(settings, parts.metric.term((position - owner[:, None]).astype(dtype)))

        # Barker's rule leaves some swaps undone even when all are equally good, so that the parity mixes.
        others = ranks[partner]
        stay = log_factor(ranks, item) + log_factor(others, partner)
        swap = log_factor(others, item) + log_factor(ranks, partner)
        # One member decides for the pair: each one's own sums may round differently, which would repeat a rank.
        decisions = lax.optimization_barrier(uniforms[:size] * (1 + jnp.exp(stay - swap)) < 1)
        moved = jnp.where(decisions[jnp.minimum(item, partner)], others, ranks)
        if len(parts.settings) == 1:
            return (moved, components), None

        old, new = (parts.combined(x - item[:, None]) for x in (ranks, moved))
        accepted = jnp.log(uniforms[-2]) < parts.log_correction(new) - parts.log_correction(old)
        chosen, _ = choose(jax.nn.softmax(parts.log_weights(jnp.where(accepted, new, old))).T, uniforms[-1])
        # A chain keeps its component until it has had time to fill it.
        settled = stream - 3 >= num_steps // 2
        return (jnp.where(accepted, moved, ranks), jnp.where(settled, chosen, components)), None

    start = jnp.broadcast_to(item[:, None], (size, len(components)))
    return lax.scan(sweep, (start, components), (streams, spans, shifts))[0][0]
