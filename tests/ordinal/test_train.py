import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxrank import FitError
from jaxrank.ordinal import N3POM, NPOM, POM, Censored, _train, n3pom, pom, train
from jaxrank.ordinal._minibatch import batch_rows

KEY = jax.random.key(0)
START = POM([-1.0, 0.0, 1.0], [0.0, 0.0])


class Network(eqx.Module):
    body: eqx.nn.MLP
    head: N3POM | POM

    def log_prob(self, x, y):
        return self.head.log_prob(jax.vmap(self.body)(x), y)


@pytest.fixture(scope="module")
def grades():
    """Sorted by the response, as files often are."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    y = np.digitize(x @ [1, -2] + rng.logistic(size=2000), [-2, 0, 3])
    return x[y.argsort()], np.sort(y)


@pytest.mark.parametrize(("size", "batch_size"), [(1000, 50), (1001, 50), (7, 7)])
def test_each_pass_visits_every_row_in_new_groups(size, batch_size):
    length = -(-size // batch_size)
    passes = np.asarray(jax.vmap(batch_rows(KEY, size, batch_size))(jnp.arange(400 * length))).reshape(400, -1)
    counts = np.array([np.bincount(rows, minlength=size) for rows in passes])
    assert counts.shape[1] == size and counts.min() == 1
    assert_allclose(counts.mean(0), length * batch_size / size, rtol=0.05)
    batches = passes.reshape(-1, batch_size)
    assert_allclose(batches.mean(1) / size, 0.5, atol=0.08)
    if length > 1:
        assert len({frozenset(batch) for batch in batches.tolist()}) == len(batches)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.7e9, 1), (0, 1e-6), (0, 1e25), (0, 1e-25)])
def test_a_pom_reaches_its_maximum_likelihood_in_any_units(grades, offset, scale):
    x, y = grades
    model, best = train(START, x * scale + offset, y, key=KEY), pom.fit(x, y).params
    assert_allclose(model.coefficients * scale, best.coefficients, atol=0.01)
    assert_allclose(model.probabilities(x * scale + offset), best.probabilities(x), atol=0.003)


@pytest.mark.parametrize("kind", ["skewed", "correlated", "far start"])
def test_a_pom_reaches_a_maximum_that_is_far_in_standard_units(rng, grades, kind):
    x, start = grades[0], POM([-1.0, 0.0, 1.0], [500.0, 500.0]) if kind == "far start" else START
    x = np.exp(3 * x) if kind == "skewed" else x
    y = np.digitize(x @ [1, -2] + rng.logistic(size=2000), [-2, 0, 3])
    x = x @ [[1, 1], [0, 0.003]] if kind == "correlated" else x
    assert_allclose(train(start, x, y, key=KEY).coefficients, pom.fit(x, y).params.coefficients, rtol=0.01)


def test_weights_are_repeated_rows(rng, grades):
    x, y = grades
    weights = rng.integers(0, 3, len(y)) * (1 + y)
    model = train(START, np.where(weights[:, None] > 0, x, np.nan), np.where(weights, y, 9), key=KEY, weights=weights)
    best = pom.fit(x.repeat(weights, 0), y.repeat(weights)).params
    assert_allclose(model.probabilities(x), best.probabilities(x), atol=0.003)


def test_bad_rows_are_named(grades):
    x, y = grades
    holed = np.where(np.arange(2000)[:, None] == 1234, np.nan, x)
    with pytest.raises(ValueError, match=r"row 1234.*x must be finite"):
        train(START, holed, y, key=KEY)
    with pytest.raises(ValueError, match=rf"row {np.argmax(y == 3)}.*whole number in 0\.\.3"):
        train(START, x, y + 1, key=KEY)
    with pytest.raises(ValueError, match=rf"row {np.argmax(y == 1)}.*it is -inf"):
        train(POM([0.0, 0.0, 1.0], [0.0, 0.0]), x, y, key=KEY)
    with pytest.raises(ValueError, match="one value for each row"):
        train(START, x, y[:, None], key=KEY)
    with pytest.raises(ValueError, match="same number of rows"):
        train(START, x, y[1:], key=KEY)
    with pytest.raises(TypeError, match="log_prob"):
        train(eqx.nn.Linear(2, 1, key=KEY), x, y, key=KEY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.ones(3)}, "weights must have shape"),
        ({"weights": -np.ones(2000)}, "weights must be finite"),
        ({"weights": np.zeros(2000)}, "every row has weight 0"),
        ({"penalty": -1.0}, "penalty must be finite"),
        ({"batch_size": 0}, "at least 1"),
    ],
)
def test_bad_options_name_the_cause(grades, options, message):
    with pytest.raises(ValueError, match=message):
        train(START, *grades, key=KEY, **options)


@pytest.mark.parametrize(("rate", "message"), [(np.nan, "loss is nan between steps 0 and 100"), (30.0, "fell from")])
def test_divergence_is_reported(grades, rate, message):
    with pytest.raises(FitError, match=f"{message}.*lower the learning rate"):
        train(START, *grades, key=KEY, optimizer=optax.sgd(rate), num_steps=200)


@pytest.mark.slow
def test_traced_runs_agree_with_plain_ones_and_mark_bad_data(grades):
    x, y = grades
    models = jax.jit(jax.vmap(lambda y: train(START, x, y, key=KEY)))(np.stack([y, y + 1]))
    assert_allclose(models.coefficients[0], train(START, x, y, key=KEY).coefficients, rtol=1e-4)
    assert np.isnan(models.coefficients[1]).all()


def test_the_bar_shows_only_on_long_runs(grades, capsys, monkeypatch):
    for seconds, progress, shown in [(1e6, True, False), (1e-6, False, False), (0, True, True)]:
        monkeypatch.setattr(_train, "_QUIET_SECONDS", seconds)
        train(START, *grades, key=KEY, progress=progress)
        assert ("3000/3000" in capsys.readouterr().err) == shown


@pytest.mark.slow
def test_minibatches_and_weights_scale_the_penalty_as_the_full_fit_does(fan):
    """A penalty that is three times off moves these effects by over 0.2."""
    weights, grid = np.full(300, 5.0), np.linspace(-1.5, 1.5, 7)
    start = N3POM.from_data(*fan, key=KEY)
    weak, right, strong = (
        train(start, *fan, key=KEY, weights=weights, batch_size=50, penalty=penalty).effects(grid)
        for penalty in (20.0, 60.0, 180.0)
    )
    expected = n3pom.fit(*fan, weights=weights, penalty=60.0).params.effects(grid)
    assert abs(right - expected).max() < 0.07
    assert min(abs(weak - expected).max(), abs(strong - expected).max()) > 0.2


@pytest.mark.slow
def test_a_million_sorted_rows_reach_the_true_density(rng):
    x, noise = rng.uniform(-1, 1, (1_050_000, 2)), rng.logistic(size=1_050_000)
    slope = 1 + x[:, 0] / 2
    y, truth = (x @ [1, -2] + noise) / slope, stats.logistic.logpdf(noise) + np.log(slope)
    rows = 50_000 + y[50_000:].argsort()
    model = train(N3POM.from_data(x[rows], y[rows], key=KEY), x[rows], y[rows], key=KEY)
    assert abs(np.mean(model.log_prob(x[:50_000], y[:50_000]) - truth[:50_000])) < 0.001


@pytest.mark.slow
def test_censored_rows_and_timestamps(rng):
    x, noise = rng.normal(size=(4000, 2)), rng.logistic(size=4000)
    y, stop = x @ [1, -2] + noise, rng.normal(1, 2, 4000)
    x, seen = x + 1.7e9, Censored.right(1.2e9 + np.minimum(y, stop), y < stop)
    model = train(N3POM.from_data(x, seen, key=KEY), x, seen, key=KEY, batch_size=128)
    assert abs(np.mean(model.log_prob(x, 1.2e9 + y) - stats.logistic.logpdf(noise))) < 0.01
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model)} == {"float32"}


def curved(rng):
    """A truth in which no covariate has a linear effect, and 3,000 rows to learn it from."""
    x, noise = rng.uniform(-2, 2, (5000, 2)), rng.logistic(size=5000)
    return x, 2 * x[:, 0] * x[:, 1] + 2 * np.cos(2 * x[:, 0]), noise, slice(3000), slice(3000, None)


@pytest.mark.slow
def test_a_network_with_a_pom_head_learns_a_nonlinear_truth(rng):
    x, signal, noise, seen, held = curved(rng)
    cuts = np.array([-np.inf, -4, -1, 0, 3, np.inf])
    y = np.digitize(signal + noise, cuts[1:-1])
    truth = np.log(stats.logistic.cdf(cuts[y + 1] - signal) - stats.logistic.cdf(cuts[y] - signal))
    start = Network(eqx.nn.MLP(2, 2, 16, 2, jnp.tanh, key=KEY), POM([0.0, 0.1, 0.2, 0.3], [0.0, 0.0]))
    network = train(start, x[seen], y[seen], key=KEY)
    score = network.log_prob(x[held], y[held]).mean()
    assert score > truth[held].mean() - 0.04
    assert score > pom.fit(x[seen], y[seen]).log_prob(x[held], y[held]).mean() + 0.4
    assert_allclose(np.diff(network.head.thresholds), [3, 1, 3], atol=0.4)


@pytest.mark.parametrize("bounded", [True, False])
@pytest.mark.slow
def test_a_network_with_an_n3pom_head_learns_a_nonlinear_truth(rng, bounded):
    """The responses are timestamps, and unbounded features leave the head's domain."""
    x, signal, noise, seen, held = curved(rng)
    y = 1.7e9 + signal + noise
    body = eqx.nn.MLP(2, 2, 16, 2, jnp.tanh, jnp.tanh if bounded else lambda x: 3 * x, key=KEY)
    start = Network(body, N3POM(2, response_range=(y.min(), y.max()), domain=(-1, 1), key=KEY))
    network = train(start, x[seen], y[seen], key=KEY, batch_size=128)
    score = network.log_prob(x[held], y[held]).mean()
    assert score > stats.logistic.logpdf(noise[held]).mean() - 0.06
    assert score > n3pom.fit(x[seen], y[seen], penalty=0.3).log_prob(x[held], y[held]).mean() + 0.4
    features = jax.vmap(network.body)(x[held])
    assert bounded or np.mean(abs(features).max(1) > 1) > 0.3
    grid = 1.7e9 + np.linspace(-60, 60, 6001)
    assert_allclose(network.head.pdf(features[:20, None], grid).sum(1) * 0.02, 1, atol=0.003)
    assert_array_equal(network.head.frame.domain.upper, start.head.frame.domain.upper)


@pytest.mark.slow
def test_timestamps_that_a_jitted_function_has_closed_over(rng):
    class Shifted(eqx.Module):
        head: POM

        def log_prob(self, x, y):
            return self.head.log_prob(x - 1.7e9, y)

    x, y = 1.7e9 + rng.normal(size=(200, 2)), rng.integers(0, 4, 200)
    closure = jax.jit(lambda shift: shift + x)
    closure(0.0)
    model = train(Shifted(START), x, y, key=KEY)
    assert_allclose(model.head.coefficients, pom.fit(x, y).params.coefficients, atol=0.01)


@pytest.mark.slow
def test_curves_that_cross_in_training_are_named(rng, grades):
    x = grades[0]
    y = np.digitize(np.exp(x[:, 0]) * rng.logistic(size=2000), [-1, 0, 1])
    with pytest.raises(FitError, match="curves can cross"):
        train(NPOM([-1.0, 0.0, 1.0], np.zeros((3, 2))), x, y, key=KEY)
