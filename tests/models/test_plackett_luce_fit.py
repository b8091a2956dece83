import choix
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrank import FitError, Rankings
from jaxrank.data._rankings import as_rankings
from jaxrank.inference import Status
from jaxrank.models import plackett_luce
from tests import oracles, preflib

CASES = ["nascar83", "salad", "dots", "cities"] + [
    f"{name}_unranked_{kind}" for name in ("apa", "dublin_west") for kind in ("absent", "below")
]
ROWS = [[0, 1, 2], [1, 0, 2], [2, 1, 0], [0, 2, 1]]


def outputs(weights, penalty=0.0, ranks=ROWS):
    fit = plackett_luce.fit(Rankings(ranks, weights=weights), penalty=penalty)
    return jnp.append(fit.params.scores, fit.log_likelihood)


OUTPUTS_AND_SLOPES = jax.jit(lambda *args: (outputs(*args), jax.jacrev(outputs, (0, 1))(*args)))


def outputs_and_slopes(weights, penalty=0.0, ranks=ROWS):
    """Compiled once, for tied and untied rows alike."""
    return OUTPUTS_AND_SLOPES(np.float32(weights), np.float32(penalty), np.int32(ranks))


def padded(data, num_rows=40):
    """With a mask and rows of weight 0, so that samples of the same items share compiled code."""
    ranks = np.asarray(data.ranks, np.int32)
    where = np.ones(ranks.shape, bool) if data.where is None else np.asarray(data.where)
    rows = np.arange(num_rows) % len(ranks)
    weights = np.pad(np.asarray(data.weights), (0, num_rows - len(ranks)))
    return Rankings(ranks[rows], where=where[rows], weights=weights, names=data.names)


def two_pairs(heavy, link=(5, 1)):
    pairs = [[0, 1], [1, 0], [2, 3], [3, 2], [1, 2], [2, 1]]
    return padded(duels(pairs, np.r_[heavy * np.array([2, 1, 3, 1]), link]))


def duels(pairs, weights=None, **options):
    return Rankings.from_orders(pairs, unlisted="absent", weights=weights, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "x64"), [*((name, False) for name in CASES), ("nascar83", True)], indirect=["x64"])
def test_reference(reference, name, x64):
    case = reference("plackett_luce.json", name)
    if name == "nascar83":
        driver, race, place = np.loadtxt(case["data"], int, skiprows=1).T
        data = duels([(driver[race == r][np.argsort(place[race == r])] - 1).tolist() for r in np.unique(race)])
    elif name == "salad":
        data = padded(Rankings(np.loadtxt(case["data"], delimiter=",", skiprows=1)))
    else:
        data = preflib.read(case["data"], case["unranked"])
        data = padded(data, max(40, len(data.weights)))
    fit = plackett_luce.fit(data)
    assert_allclose(fit.params.scores, case["log_worth"], atol=1e-6 if x64 else 1e-4)
    assert_allclose(fit.standard_errors.scores, case["se_centred"], rtol=1e-6 if x64 else 1e-4)
    assert_allclose(fit.log_likelihood, case["loglik"], rtol=1e-9 if x64 else 1e-5)


@pytest.mark.slow
def test_short_lists_equal_choix(rng):
    items = oracles.random_rankings(rng, 1500, 100)[:, :5]
    utilities = rng.normal(size=100)[items] + rng.gumbel(size=items.shape)
    orders = np.take_along_axis(items, np.argsort(-utilities), axis=1)
    expected = choix.ilsr_rankings(100, orders.tolist())
    assert_allclose(plackett_luce.fit(duels(orders)).params.scores, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("ties", ["exact", "efron"])
def test_tied_fits_maximize_log_prob(rng, ties):
    (ranks, where), weights = oracles.incomplete_rankings(rng, 60, 5), rng.random(60)
    data = Rankings(ranks, where=where, weights=weights)
    fit = plackett_luce.fit(data, ties=ties)

    def total(scores):
        return weights @ plackett_luce.log_prob(ranks, scores, where=where, ties=ties)

    assert_allclose(jax.grad(total)(fit.params.scores), 0, atol=1e-4)
    assert_allclose([fit.log_likelihood, weights @ fit.log_prob(data)], total(fit.params.scores), rtol=1e-5)
    information = -np.asarray(jax.jit(jax.hessian(total))(fit.params.scores), float)
    assert_allclose(fit.covariance, np.linalg.pinv(information, rcond=1e-4), atol=1e-5)


@pytest.mark.parametrize(
    ("data", "count", "error"),
    [
        (lambda: Rankings([[0, 1], [1, 0]], weights=[3, 1]), 4, 1.154701),
        (lambda: Rankings([[0, 1], [1, 0]], weights=[30, 10]), 40, 0.365148),
        (lambda: np.repeat([[0, 1], [1, 0]], [30, 10], axis=0), 40, 0.365148),
    ],
)
def test_weights_are_repeated_rows(data, count, error):
    fit, gap = plackett_luce.fit(padded(as_rankings(data()))), np.array([1, -1])
    assert_allclose([gap @ fit.params.scores, np.sqrt(gap @ fit.covariance @ gap)], [1.098612, error], rtol=1e-5)
    assert_allclose([fit.aic, fit.bic], np.array([2, np.log(count)]) - 2 * fit.log_likelihood, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "odds"), [(5, 1e6), (2000, 1.5)])
def test_chains_have_their_exact_gaps(size, odds):
    links = np.c_[np.arange(size - 1), np.arange(1, size)]
    data = duels(np.vstack([links, links[:, ::-1]]), np.repeat([odds, 1], size - 1))
    fit = plackett_luce.fit(data)
    assert_allclose(-np.diff(fit.params.scores), np.log(odds), atol=1e-3)
    # The gaps are independent, and the first score is a weighted sum of them.
    variance = (1 + 1 / odds) * np.sum((np.arange(1, size) / size) ** 2)
    assert_allclose(fit.standard_errors.scores[0], np.sqrt(variance), rtol=1e-4)


@pytest.mark.slow
def test_two_large_groups_joined_by_one_pair(rng):
    within = oracles.random_rankings(rng, 20_000, 10)[:, :2] + 10 * rng.integers(0, 2, (20_000, 1))
    data = duels(np.vstack([within, [[0, 10], [10, 0]]]), np.r_[np.ones(20_000), 3, 1])
    scores = plackett_luce.fit(data).params.scores
    assert_allclose(scores[0] - scores[10], np.log(3), atol=1e-3)


@pytest.mark.slow
def test_a_million_sorted_rows_lose_no_digits():
    full, counts = oracles.all_rankings(3), np.array([400, 250, 150, 100, 70, 30]) * 1000
    long, short = (
        plackett_luce.fit(np.repeat(full, counts, 0)),
        plackett_luce.fit(padded(Rankings(full, weights=counts))),
    )
    assert_allclose(long.params.scores, short.params.scores, atol=1e-4)
    assert_allclose(long.standard_errors.scores, short.standard_errors.scores, rtol=1e-4)
    assert_allclose(long.log_likelihood, short.log_likelihood, rtol=1e-5)


@pytest.mark.parametrize(
    ("pairs", "weights", "message"),
    [
        ([[0, 1], [0, 2], [1, 2], [2, 1], [2, 3], [3, 2]], None, '"A" never lost'),
        ([[0, 1], [1, 2], [2, 0], [0, 3], [1, 3], [3, 0]], [1, 1, 1, 1, 1, 0], '"D" never won'),
        ([[0, 1], [0, 1], [1, 0], [2, 3], [2, 3], [3, 2]], None, '{"A", "B"}; {"C", "D"}'),
        ([[0, 1], [1, 0], [2, 3], [3, 2], [2, 0], [3, 1]], None, '"C", "D" never lost to an item outside'),
        ([[0, 1], [1, 2], [2, 0], [0, 1], [1, 0], [2, 1]], None, 'no ranking compares "D"'),
    ],
)
def test_missing_estimates_name_the_items(pairs, weights, message):
    data = padded(duels(pairs, weights, names=list("ABCD")))
    with pytest.raises(FitError, match=f"{message}.*penalty"):
        plackett_luce.fit(data)
    fit = jax.jit(plackett_luce.fit)(data.unnamed())
    assert fit.status == Status.NO_ESTIMATE and not fit.converged
    assert np.isnan(fit.params.scores).all() and np.isnan(fit.standard_errors.scores).all()


@pytest.mark.slow
def test_an_exact_tie_is_not_a_loss():
    with pytest.raises(FitError, match="never lost"):
        plackett_luce.fit(padded(Rankings([[0, 0, 1], [0, 2, 1]])))


def test_the_penalty_gives_an_unbeaten_item_a_score():
    fit = plackett_luce.fit(padded(duels([[0, 1], [0, 2], [1, 2], [2, 1]], num_items=4)), penalty=1.0)
    assert_allclose(fit.params.scores, [0.586475, -0.293237, -0.293237, 0], atol=1e-5)


@pytest.mark.slow
def test_one_item_has_score_zero():
    fit = plackett_luce.fit([[0], [0]])
    assert_array_equal([fit.params.scores[0], fit.log_likelihood, fit.standard_errors.scores[0]], 0)


@pytest.mark.parametrize(
    ("weights", "penalty", "message"),
    [([1, 1], -1.0, "penalty must be"), ([0, 0], 0.0, "weight 0"), ([0, 0], 1.0, "weight 0")],
)
def test_bad_fits_name_the_cause(weights, penalty, message):
    with pytest.raises(ValueError, match=message):
        plackett_luce.fit(padded(Rankings([[0, 1], [1, 0]], weights=weights)), penalty=penalty)


@pytest.mark.slow
def test_vmapped_intervals_cover_the_truth():
    truth = jnp.linspace(-1, 1, 8)

    def trial(key):
        fit = plackett_luce.fit(plackett_luce.sample(key, truth, shape=(50,)))
        return jnp.abs(fit.params.scores - truth) < 1.96 * fit.standard_errors.scores

    assert 0.935 < jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), 1000)).mean() < 0.965


@pytest.mark.slow
def test_one_failure_in_a_stack_leaves_the_others():
    stack = jnp.array([[[0, 1], [0, 1], [1, 0]], [[0, 1]] * 3, [[0, 1], [-1, 0], [1, 0]]])
    fits = jax.vmap(plackett_luce.fit)(stack)
    assert_array_equal(fits.status, [Status.CONVERGED, Status.NO_ESTIMATE, Status.INVALID_INPUT])
    assert_allclose(fits.params.scores[:, 0], [np.log(2) / 2, np.nan, np.nan], rtol=1e-5)


@pytest.mark.slow
def test_gradients_pass_through_the_fit():
    def gap(weights):
        return -jnp.diff(plackett_luce.fit(Rankings([[0, 1], [1, 0]], weights=weights)).params.scores)[0]

    assert_allclose(jax.jacfwd(gap)(jnp.array([3.0, 2.0])), [1 / 3, -1 / 2], rtol=1e-4)


@pytest.mark.slow
def test_failed_fits_have_nan_gradients():
    for weights, penalty in [([1.0, 0, 0, 0], 0.0), ([1.0, 1, 1, 1], -1.0)]:
        assert all(np.isnan(slope).all() for slope in outputs_and_slopes(weights, penalty)[1])


@pytest.mark.slow
@pytest.mark.parametrize("row", [[2, 1, 0], [1, 0, 0]])
def test_a_row_of_weight_zero_has_a_gradient_and_no_effect(row):
    ranks, weights = [*ROWS[:2], row, ROWS[3]], [1, 1, 0, 1]
    fit = plackett_luce.fit(padded(Rankings(ROWS, weights=weights)))
    value, (slopes, _) = outputs_and_slopes(weights, ranks=ranks)
    log_prob, pull = jax.value_and_grad(plackett_luce.log_prob, 1)(jnp.array(row), fit.params.scores)
    assert_allclose(value, np.append(fit.params.scores, fit.log_likelihood), atol=1e-5)
    assert_allclose(slopes[:, 2], np.append(fit.covariance @ pull, log_prob), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-30, 1e-25, 1e30])
@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_the_unit_of_the_weights_changes_no_score(unit, penalty):
    weights = np.array([3.0, 1, 2, 1])
    (value, (slopes, _)), (expected, (plain, _)) = (outputs_and_slopes(x * weights, x * penalty) for x in (unit, 1))
    assert_allclose(value / np.r_[1, 1, 1, unit], expected, 1e-5)
    assert_allclose(slopes[:3] * unit, plain[:3], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("heavy", "penalty"), [(1e3, 1e-4), (1e3, 1e-6), (1e7, 1.0)])
def test_standard_errors_keep_a_weak_penalty_beside_heavy_rows(heavy, penalty):
    fit, data = plackett_luce.fit(two_pairs(1e3, (0, 0)), penalty=1.0), two_pairs(heavy, (0, 0))
    fit = eqx.tree_at(lambda fit: (fit.data, fit.penalty), fit, (data, jnp.float32(penalty)))
    assert_allclose(fit.standard_errors.scores, 0.5 / np.sqrt(penalty), rtol=1e-5)


@pytest.mark.slow
def test_weak_links_are_right_or_reported(x64):
    for power in range(2, 31):
        try:
            scores = plackett_luce.fit(two_pairs(10.0**power)).params.scores
        except FitError:
            assert power > (8 if x64 else 4)
        else:
            assert_allclose(scores[1] - scores[2], np.log(5), atol=1e-6 if x64 else 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        lambda: two_pairs(1e6),
        lambda: two_pairs(1e8),
        lambda: padded(Rankings([[0, 0, 1], [1, 1, 0], [0, 1, 2], [1, 0, 2]], weights=[1e8, 1, 1, 1])),
    ],
)
def test_links_lost_in_rounding_suggest_64_bits(data):
    with pytest.raises(FitError, match=r"did not converge.*rounding.*64-bit"):
        plackett_luce.fit(data())


def test_the_summary_lists_names_best_first():
    data = padded(Rankings([[0, 1], [1, 0]], weights=[1, 3], names=["tea", "café"]))
    lines = plackett_luce.fit(data).summary().splitlines()
    assert [line.split() for line in lines[-2:]] == [["café", "0.5493", "0.5774"], ["tea", "-0.5493", "0.5774"]]
