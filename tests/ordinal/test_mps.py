import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

from jaxrank.ordinal import N3POM, mps

KEY = jax.random.key(0)
CORNERS = np.array(list(itertools.product([-1.0, 1.0], repeat=2)))
OPTIMIZERS = {"adam": optax.adam, "adamw": lambda rate: optax.adamw(rate, weight_decay=0.1), "sgd": optax.sgd}


def new_model(key=KEY, domain=(-1, 1)):
    return N3POM(2, response_range=(-3, 3), domain=domain, key=key)


def train(model, optimizer, loss, num_steps):
    """The arrays of the model after every step."""
    params, rest = eqx.partition(model, eqx.is_array)

    def step(state, _):
        params, moments = state
        grads = jax.grad(lambda params: loss(eqx.combine(params, rest)))(params)
        updates, moments = optimizer.update(grads, moments, params)
        params = optax.apply_updates(params, updates)
        return (params, moments), params

    return jax.lax.scan(step, (params, optimizer.init(params)), length=num_steps)[1]


def least_logit_slope(models, points):
    """For each model of a stack, on a dense grid in float64, from its weights alone."""
    curves, frame = jax.tree.map(lambda x: np.asarray(x, float), (models.curves, models.frame))
    u, least = np.linspace(1, 10, 2000), []
    interval = np.minimum((u - 1) / 9 * curves.slopes.shape[1], curves.slopes.shape[1] - 1).astype(int)
    z = (points - frame.x.origin[0] - frame.x.shift[0]) / frame.x.scale[0]
    for slopes, w1, v1, w2 in zip(curves.slopes, curves.w1, curves.v1, curves.w2, strict=True):
        bends = np.sum(w1 * w2 * (1 - np.tanh((w1 * u[:, None, None] + v1) / 2) ** 2) / 4, axis=-1)
        least.append(np.min(np.abs(slopes)[interval, None] + bends @ z.T))
    return np.array(least)


@pytest.mark.parametrize("bound", ["cell", "paper"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_step_is_monotone_at_any_rate(fan, name, bound):
    start = new_model()

    @jax.jit
    def run(rate):
        return train(start, optax.chain(OPTIMIZERS[name](rate), mps(bound)), lambda m: -m.log_prob(*fan).mean(), 60)

    for rate in (1e-2, 0.3, 10.0, 1e4, 1e12):
        models = run(rate)
        margins = np.asarray(models.margin())
        assert np.all(margins >= 0)
        assert np.all(least_logit_slope(models, CORNERS) >= margins * (1 - 1e-5))
        for before, after in zip(*(jax.tree.leaves(m.frame) for m in (start, models)), strict=True):
            assert before.tobytes() == after[-1].tobytes()


def test_the_same_loop_without_mps_crosses(fan):
    models = train(new_model(), optax.adam(0.3), lambda m: -m.log_prob(*fan).mean(), 60)
    assert models.margin()[-1] < 0
    assert least_logit_slope(models, CORNERS)[-1] < 0
    with pytest.raises(ValueError, match="CDF may fall"):
        jax.tree.map(lambda x: x[-1], models).quantile(CORNERS, 0.5)


def test_a_ball_is_monotone_on_its_rim(fan):
    optimizer = optax.chain(optax.adam(0.3), mps())
    models = train(new_model(domain=1.0), optimizer, lambda m: -m.log_prob(*fan).mean(), 60)
    angles = np.linspace(0, 2 * np.pi, 200)
    assert np.all(least_logit_slope(models, np.c_[np.cos(angles), np.sin(angles)]) > 0)


class Network(eqx.Module):
    body: eqx.nn.MLP
    heads: dict


@pytest.mark.slow
def test_models_nested_and_stacked_in_a_network(fan):
    x, y = fan
    body = eqx.nn.MLP(2, 2, 8, 1, final_activation=jnp.tanh, key=KEY)
    network = Network(body, {"one": [new_model()], "stack": jax.vmap(new_model)(jax.random.split(KEY, 3))})

    def loss(network):
        features = jax.vmap(network.body)(x)
        return (
            -network.heads["one"][0].log_prob(features, y).mean() - network.heads["stack"].log_prob(features, y).mean()
        )

    steps = train(network, optax.chain(optax.adamw(0.2), mps()), loss, 50)
    plain = train(network, optax.adamw(0.2), loss, 1)
    assert_array_equal(steps.body.layers[0].weight[0], plain.body.layers[0].weight[0])
    assert np.all(steps.heads["stack"].margin() >= 0)
    assert np.all(least_logit_slope(steps.heads["one"][0], CORNERS) > 0)
    with jax.enable_x64():
        exact = jax.tree.map(lambda x: jnp.asarray(x, jnp.float64), steps.heads["stack"])
        assert np.diff(exact.cdf(CORNERS[:, None], np.linspace(-4, 4, 500))).min() >= -1e-15


@pytest.mark.parametrize("bound", ["cell", "paper"])
def test_valid_steps_pass_unchanged(bound):
    model = new_model()
    updates = jax.tree.map(lambda x: jnp.full_like(x, 1e-3), model)
    assert eqx.tree_equal(mps(bound).update(updates, (), model)[0].curves, updates.curves)


@pytest.mark.parametrize("bound", ["cell", "paper"])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_wild_updates_are_repaired(rng, bound, dtype):
    """Each update is as large as the parameter or far larger, or cancels it."""
    models = jax.tree.map(lambda x: x.astype(dtype), jax.vmap(new_model)(jax.random.split(KEY, 100)))

    def wild(x):
        scales = 10.0 ** rng.integers(-3, 9, (100,) + (1,) * (x.ndim - 1))
        return jnp.where(scales == 1e8, -x, jnp.asarray(scales * rng.normal(size=x.shape), dtype))

    for _ in range(3):
        models = optax.apply_updates(models, mps(bound).update(jax.tree.map(wild, models), (), models)[0])
        assert np.all(models.margin() > 0)
        assert np.all(least_logit_slope(models, 0.99 * CORNERS) > 0)


def test_frozen_arrays_stay_frozen():
    model = new_model()
    updates = eqx.tree_at(lambda m: (m.curves.w1, m.curves.v1), jax.tree.map(lambda x: x + 5, model), (None, None))
    constrained, _ = mps().update(updates, (), model)
    assert constrained.curves.w1 is None
    assert eqx.apply_updates(model, constrained).margin() >= 0
    with pytest.raises(ValueError, match="also the arrays that are frozen"):
        mps().update(updates, (), updates)


def test_params_are_required():
    with pytest.raises(ValueError, match="needs the parameters"):
        mps().update(new_model(), ())
    with pytest.raises(ValueError, match="needs the whole N3POM"):
        mps().update(new_model().curves, (), new_model().curves)
