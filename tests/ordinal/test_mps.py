import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression

from jaxrank.ordinal import N3POM, NPOM, POM, mps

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


def test_a_first_layer_with_zero_updates_stays_frozen():
    model = new_model()
    zeros = jnp.zeros_like(model.curves.w1)
    updates = eqx.tree_at(lambda m: (m.curves.w1, m.curves.v1), jax.tree.map(lambda x: x + 5, model), (zeros, zeros))
    constrained, _ = mps().update(updates, (), model)
    assert not constrained.curves.w1.any() and not constrained.curves.v1.any()
    assert np.any(constrained.curves.w2 != updates.curves.w2)


def test_the_repair_is_local():
    """One effect is made too steep at the top of the range. The bottom, and the other effect, keep their step."""
    model = new_model()
    updates = jax.tree.map(lambda x: jnp.full_like(x, 1e-6), model)
    updates = eqx.tree_at(lambda m: m.curves.w2, updates, updates.curves.w2.at[0, 11].set(2).at[1, 0].set(1))
    proposed = optax.apply_updates(model, updates)
    after = optax.apply_updates(model, mps().update(updates, (), model)[0])
    assert proposed.margin() < 0 <= after.margin()
    assert after.curves.w2[0, 11] < proposed.curves.w2[0, 11] - 0.01
    assert_allclose(after.curves.w2[1, 0], proposed.curves.w2[1, 0], atol=0.002)
    assert_allclose(after.curves.slopes[:12], proposed.curves.slopes[:12], atol=1e-6)


def threshold_step(model, change):
    updates = eqx.tree_at(lambda m: m.thresholds, jax.tree.map(jnp.ones_like, model), change)
    return eqx.apply_updates(model, mps().update({"head": [updates]}, (), {"head": [model]})[0]["head"][0])


def test_thresholds_are_projected_isotonically(rng):
    start, change = np.tile(np.arange(6.0), (100, 1)), jnp.asarray(rng.normal(size=(100, 6)) * rng.random((100, 1)) * 3)
    after = threshold_step(POM(start, np.zeros((100, 2))), change)
    proposed = np.asarray(start + change)
    assert_allclose(after.thresholds, [isotonic_regression(row).x for row in proposed], atol=4e-4)
    assert np.all(np.diff(after.thresholds) > 0) and np.all(after.coefficients == 1)
    valid = (np.diff(proposed) > 1e-4).all(1)
    assert 10 < valid.sum() < 90
    assert_array_equal(after.thresholds[valid], proposed[valid])
    assert not any(leaf.any() for leaf in after.digits)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_thresholds_increase_strictly_after_wild_updates(rng, dtype):
    models = jax.tree.map(lambda x: x.astype(dtype), POM(np.zeros((100, 6)), np.zeros((100, 2))))
    for _ in range(10):
        scales = 10.0 ** rng.choice([-6, -2, 0, 3, 8, 9, 30], (100, 1))
        change = jnp.where(scales == 1e8, -models.thresholds, jnp.asarray(scales * rng.normal(size=(100, 6)), dtype))
        models = threshold_step(models, change)
        assert np.all(np.diff(np.asarray(models.thresholds, float)) > 0)


def test_infinite_frozen_and_nonproportional_thresholds():
    model = POM([-np.inf, 0, 1, np.inf], [0.0])
    decayed = threshold_step(model, jnp.array([np.inf, 2, 0, -np.inf]))
    assert_allclose(decayed.thresholds, [-np.inf, 1.5, 1.5, np.inf], atol=1e-4)
    assert np.all(decayed.probabilities([0.0])[1:4] > 0)
    assert_array_equal(threshold_step(model, None).thresholds, model.thresholds)
    free = threshold_step(NPOM([0.0, 1.0], [[0.0], [0.0]]), jnp.array([2.0, 0.0]))
    assert free.thresholds.tolist() == [2, 1] and not free.digits.origin.any()


def test_a_squeezed_level_reopens(rng):
    y = rng.choice(3, 1000, p=[0.3, 0.4, 0.3])
    optimizer = optax.chain(optax.adam(0.02, b2=0.9), mps())
    start = threshold_step(POM([0.0, 1.0], [0.0]), jnp.array([3.0, -3.0]))
    steps = train(start, optimizer, lambda m: -m.log_prob(np.zeros((1000, 1)), y).mean(), 400)
    assert_allclose(steps.probabilities([0.0])[-1], np.bincount(y) / 1000, atol=0.01)


@pytest.mark.parametrize(("name", "default"), [("real-estate", -3.361), ("autoMPG6", -2.260), ("concrete", -3.551)])
@pytest.mark.parametrize("batch_size", [None, 128])
@pytest.mark.slow
def test_plain_adam_comes_near_the_default_fit(load, name, default, batch_size):
    """At a constant rate the score wanders from step to step, so it is averaged over steps 1,000 to 3,000."""
    x, y = map(jnp.asarray, load(name))
    test = np.arange(len(y)) % 5 == 0
    size, rows = np.sum(~test), jnp.flatnonzero(~test)
    optimizer = optax.chain(optax.adam(1e-2), mps())

    def step(state, key):
        model, moments = state
        batch = rows if batch_size is None else jax.random.choice(key, rows, (batch_size,))
        grads = jax.grad(lambda model: model.penalty() / size - model.log_prob(x[batch], y[batch]).mean())(model)
        updates, moments = optimizer.update(grads, moments, model)
        return (optax.apply_updates(model, updates), moments), model

    start = N3POM.from_data(x[rows], y[rows], key=KEY)
    steps = jax.lax.scan(step, (start, optimizer.init(start)), jax.random.split(KEY, 3001))[1]
    models = jax.tree.map(lambda x: x[1000::50], steps)
    assert models.log_prob(x[test], y[test]).mean() > default - 0.03
    assert np.all(models.margin() >= 0)


def test_each_group_of_a_partition_may_chain_its_own():
    params = {"body": jnp.zeros(2), "graded": POM([0.0, 1.0], [0.0]), "continuous": new_model()}
    updates = jax.tree.map(jnp.ones_like, params)
    updates = eqx.tree_at(lambda tree: tree["graded"].thresholds, updates, jnp.array([2.0, 0.0]))
    optimizer = optax.partition(dict.fromkeys(params, mps()), {name: name for name in params})
    grouped, _ = optimizer.update(updates, optimizer.init(params), params)
    assert eqx.tree_equal(grouped, mps().update(updates, (), params)[0])
    assert_allclose(grouped["graded"].thresholds, [1.5, 0.5], atol=1e-4)
