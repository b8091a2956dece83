import csv
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from jaxrank import Comparisons, FitError, inference
from jaxrank.inference import Status
from jaxrank.models import bradley_terry

OPTIONS = {"bradley_terry": {"draws": "half"}, "thurstone": {"link": "probit"}, "davidson": {}}
MODELS = {
    "baseball": ["bradley_terry", "thurstone", "bradley_terry_home", "thurstone_home"],
    "icehockey": ["bradley_terry", "thurstone", "bradley_terry_home", "thurstone_home"],
    "pudding": ["bradley_terry", "thurstone", "davidson"],
    "england_2015_16": [f"{model}{side}" for model in OPTIONS for side in ("", "_home")],
}
NUM_ROWS = 24


def games(rows, covariates=None, names="ABCD"):
    """From (first, second, outcome, weight), padded with rows of weight 0 so that tests share compiled code."""
    first, second, outcome, weights = np.array([*rows, *[(0, 1, 1, 0)] * (NUM_ROWS - len(rows))], float).T
    if covariates is not None:
        covariates = np.pad(np.array(covariates, float).T, ((0, NUM_ROWS - len(rows)), (0, 0)))
    return Comparisons(first, second, outcome, weights=weights, covariates=covariates, names=list(names))


def record(first, second, wins, losses):
    return [(first, second, 1, wins), (first, second, 0, losses)]


TAIL = record(1, 2, 1, 1) + record(2, 3, 1, 1)
"""Rows that link C and D to B and change nothing between A and B."""


def read(name, case):
    """First, second, outcome, weight and whether the first is at home."""
    with case["data"].open(encoding="utf-8") as file:
        table = list(csv.reader(file))[1:]
    if name == "baseball":
        rows = [
            (a, b, outcome, count, 1) for a, b, *counts in table for outcome, count in zip([1, 0], counts, strict=True)
        ]
    elif name == "icehockey":
        rows = [(row[1], row[3], row[6], 1, -(row[7] == "TRUE")) for row in table]
    elif name == "pudding":
        rows = [(a, b, x, count, 0) for a, b, _, *counts in table for x, count in zip([1, 0, 0.5], counts, strict=True)]
    else:
        rows = [(a, b, (1 - np.sign(np.diff(np.int32(goals.split("-")))[0])) / 2, 1, 1) for *_, a, goals, b in table]
    return np.array([(case["items"].index(a), case["items"].index(b), *rest) for a, b, *rest in rows], float).T


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model", "x64"),
    [(name, model, x64) for name in MODELS for model in MODELS[name] for x64 in (False, True)],
    indirect=["x64"],
)
def test_reference(reference, name, model, x64):
    case = reference("pairwise.json", name)
    first, second, outcome, weights, home = read(name, case)
    expected = case[model]
    data = Comparisons(first, second, outcome, weights=weights, covariates=home if "home" in expected else None)
    fit = bradley_terry.fit(data, **OPTIONS[model.removesuffix("_home")])
    home, error = ([expected[key]] if key in expected else [] for key in ("home", "se_home"))
    estimates = [*expected["ability"], *home, expected.get("log_nu", -np.inf)]
    errors = [*expected["se_centred"], *error, expected.get("se_log_nu", np.nan)]
    assert_allclose(np.hstack(fit.params), estimates, atol=1e-7 if x64 else 1e-4)
    assert_allclose(np.hstack(fit.standard_errors), errors, rtol=1e-6 if x64 else 1e-4)
    assert_allclose(fit.log_likelihood, expected["loglik"], rtol=1e-9 if x64 else 1e-5)
    assert_allclose(fit.aic, 2 * (np.isfinite(estimates).sum() - 1 - expected["loglik"]), rtol=1e-5)


def test_log_prob_follows_the_formulas():
    data = Comparisons([0, 0, 0], 1, [1, 0, 0.5], covariates=[2, 2, 2])
    scores, lead = [0.25, 1.0], -0.75 + 2 * 0.1
    odds = np.exp([lead / 2, -lead / 2, 0.3])
    assert_allclose(bradley_terry.log_prob(data, scores, [0.1], 0.3), np.log(odds / odds.sum()), rtol=1e-6)
    assert_allclose(bradley_terry.log_prob(data, scores), [*stats.logistic.logcdf([-0.75, 0.75]), -np.inf], rtol=1e-6)
    for link, law in [("logit", stats.logistic), ("probit", stats.norm)]:
        for gap in [0, 6, 30, 1e4, np.inf]:
            sides = law.logcdf([gap + 0.2, -gap - 0.2])
            result = bradley_terry.log_prob(data, [0, -gap], [0.1], link=link, draws="half")
            assert_allclose(result, [*sides, sides.mean()], rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("options", [{"draw": 0.4}, {"draw": -30.0}, {"draw": 30.0}, {}, {"link": "probit"}])
def test_the_outcomes_have_total_probability_one(rng, options):
    outcomes = [1, 0, 0.5] if "draw" in options else [1, 0]
    data = Comparisons(0, 1, outcomes, covariates=np.ones(len(outcomes)))
    scores = rng.normal(size=(50, 2)) * np.geomspace(0.01, 1000, 50)[:, None]
    assert_allclose(np.exp(bradley_terry.log_prob(data, scores, [0.3], **options)).sum(1), 1, rtol=1e-6)


def test_log_prob_has_the_right_curvature_between_equals_and_a_gradient_without_draws():
    def total(scores, draw):
        return bradley_terry.log_prob(Comparisons([0, 0], 1, [1, 0]), scores, draw=draw).sum()

    derivatives = jax.jit(lambda draw: (jax.hessian(total)(jnp.zeros(2), draw), jax.grad(total, 1)(jnp.zeros(2), draw)))
    for draw, chance in [(0.0, 1 / 3), (-np.inf, 0)]:
        hessian, slope = derivatives(draw)
        assert_allclose([hessian[0, 1], slope], [(1 - chance) / 2, -2 * chance], rtol=1e-6)


@pytest.mark.parametrize("options", [{"draw": 0.4}, {"link": "probit"}])
def test_samples_follow_log_prob(options):
    data, scores = Comparisons([0, 1], [1, 0], 1, covariates=[1, 1]), np.array([0.8, 0])
    new = bradley_terry.sample(jax.random.key(0), data, scores, [0.3], shape=(20_000,), **options)
    assert [leaf.shape[:2] for leaf in jax.tree.leaves(new)] == [(20_000, 2)] * 5
    chances, outcomes = np.exp(bradley_terry.log_prob(new, scores, [0.3], **options)), np.asarray(new.outcome)
    assert_allclose((outcomes[:50, None] == outcomes).mean(1), chances[:50], atol=0.012)


def test_a_draw_is_not_half_a_win():
    data = games([*record(0, 1, 6, 2), (0, 1, 0.5, 4)], names="AB")
    davidson, half = (bradley_terry.fit(data, draws=draws).params for draws in ("davidson", "half"))
    assert_allclose([2 * davidson.scores[0], np.exp(davidson.draw)], [1.098612, 1.154701], rtol=1e-5)
    assert_allclose([2 * half.scores[0], half.draw], [0.693147, -np.inf], rtol=1e-5)


@pytest.mark.parametrize(("wins", "error"), [(3, 1.154701), (30, 0.365148)])
def test_weights_are_repeated_rows(wins, error):
    fit, gap = bradley_terry.fit(games(record(0, 1, wins, wins / 3), names="AB")), np.array([1, -1, 0])
    assert_allclose([2 * fit.params.scores[0], np.sqrt(gap @ fit.covariance @ gap)], [1.098612, error], rtol=1e-5)
    assert_allclose([fit.aic, fit.bic], np.array([2, np.log(wins * 4 / 3)]) - 2 * fit.log_likelihood, rtol=1e-6)


def test_the_penalty_gives_an_unbeaten_item_a_score():
    fit = bradley_terry.fit(games([(0, 1, 1, 1), (0, 2, 1, 1), *record(1, 2, 1, 1)]), penalty=1.0)
    assert_allclose(fit.params.scores, [0.586475, -0.293237, -0.293237, 0], atol=1e-5)


def test_the_home_side_is_neither_centered_nor_penalized():
    data = games(
        record(0, 1, 3, 1) + record(1, 0, 2, 2) + TAIL + record(2, 3, 2, 1), [[1] * 4 + [0] * 6, [0] * 8 + [1, 1]]
    )
    fit = bradley_terry.fit(data)
    assert_allclose([-np.diff(fit.params.scores)[0], fit.params.advantage[0]], 0.549306, rtol=1e-5)
    assert_allclose(bradley_terry.fit(data, penalty=1e7).params.advantage, np.log([5 / 3, 2]), rtol=1e-5)
    lines = [line.split() for line in fit.summary().splitlines()]
    assert lines[4][0] == "A" and lines[-2] == ["advantage[0]", "0.5493", "0.7638"]


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_the_unit_and_origin_of_a_covariate_change_nothing(rng, scale, offset):
    first, values = rng.integers(0, 4, NUM_ROWS), rng.normal(size=NUM_ROWS)
    rows = np.c_[first, (first + rng.integers(1, 4, NUM_ROWS)) % 4, rng.integers(0, 2, NUM_ROWS), np.ones(NUM_ROWS)]
    plain, moved = (games(rows, [x, np.ones(NUM_ROWS)]) for x in (values, scale * values + offset))
    expected, fit = bradley_terry.fit(plain), bradley_terry.fit(moved)
    assert_allclose(fit.params.scores, expected.params.scores, atol=1e-5)
    assert_allclose(fit.params.advantage[0] * scale, expected.params.advantage[0], rtol=1e-4)
    assert_allclose(fit.standard_errors.advantage[0] * scale, expected.standard_errors.advantage[0], rtol=1e-4)
    assert_allclose(fit.log_prob(moved), bradley_terry.log_prob(plain, *expected.params), atol=1e-5)


@pytest.mark.slow
def test_covariates_may_span_many_orders_of_magnitude(rng):
    shape = 30, 2000
    first, covariates = rng.integers(0, 4, shape), rng.choice([-1, 1], (*shape, 2)) * rng.lognormal(0, 5, (*shape, 2))
    second = (first + rng.integers(1, 4, shape)) % 4
    outcome = covariates @ [0.5, 0.3] + rng.logistic(size=shape) > 0
    fits = bradley_terry.fit(Comparisons(first, second, 1.0 * outcome, covariates=covariates))
    design = np.concatenate([np.eye(4)[first] - np.eye(4)[second], covariates], axis=-1)
    chances = special.expit(np.matvec(design, np.hstack(fits.params[:2])))
    information = design.mT @ (design * (chances * (1 - chances))[..., None])
    newton_steps = np.matvec(np.linalg.pinv(information, rcond=1e-12), np.vecmat(outcome - chances, design))
    assert_allclose(newton_steps, 0, atol=1e-4)


CYCLE = [(0, 1), (1, 2), (2, 3), (3, 0)]
BOTH_WAYS = [row for pair in CYCLE for row in record(*pair, 2, 1)]


@pytest.mark.parametrize(
    ("rows", "covariates", "message"),
    [
        ([(0, 1, 1, 1), (0, 2, 1, 1), *TAIL], None, '"A" never lost.*penalty'),
        (record(0, 1, 2, 1) + record(2, 3, 3, 1), None, '{"A", "B"}; {"C", "D"}.*penalty'),
        ([(*pair, 0.5, 1) for pair in CYCLE], None, "every comparison is a draw"),
        ([(*pair, x, 1) for pair in CYCLE[:3] for x in (1, 0.5)], None, "more wins than draws"),
        ([(*pair, 1, 1) for pair in CYCLE], [[1] * 4, [1, -1, 2, -3]], "covariate 0 favors always won"),
        (BOTH_WAYS, [[1] * 8, [0] * 8], "covariate 1.*all zero"),
        (BOTH_WAYS, [[1] * 8, [0.3] * 8], "covariates 0 and 1 are collinear"),
        (BOTH_WAYS, [[1] * 8, np.repeat([0.3, 1, -0.7, -0.6], 2)], "scores are collinear with covariate 1"),
        (BOTH_WAYS, [[1] * 8, [3, 1, 2, 2, 2, 2, 2, 2]], "combination of the covariates"),
    ],
)
def test_missing_estimates_name_the_cause(rows, covariates, message):
    with pytest.raises(FitError, match=f"no finite estimate.*{message}"):
        bradley_terry.fit(games(rows, covariates))


def has_estimate(first, second, outcome, covariates):
    """Whether every change of the parameters makes some outcome less likely, by linear programming."""
    lead = np.c_[np.eye(4)[first] - np.eye(4)[second], covariates][:, 1:]
    if (outcome == 0.5).any():
        logits = np.stack([np.c_[sign * lead / 2, np.full(len(lead), sign == 0)] for sign in (-1, 0, 1)], 1)
    else:
        logits = np.stack([-lead, 0 * lead, lead], 1)
    gains = np.vstack(logits[np.arange(len(lead)), np.int32(2 * outcome), None] - logits)
    best = optimize.linprog(-gains.sum(0), -gains, np.zeros(len(gains)), bounds=(-1, 1))
    return np.linalg.matrix_rank(gains) == gains.shape[1] and best.fun > -1e-7


def test_each_data_set_in_a_stack_has_its_own_status_and_draws(rng):
    shape = 150, NUM_ROWS
    first, counts = rng.integers(0, 4, shape), rng.integers(6, NUM_ROWS, (150, 1))
    second, covariates = (first + rng.integers(1, 4, shape)) % 4, rng.integers(-1, 2, (*shape, 2))
    outcome = np.where(rng.random(shape) < rng.choice([0, 0.5], (150, 1)), 0.5, rng.integers(0, 2, shape))
    used = np.arange(NUM_ROWS) < counts
    data = Comparisons(first, second, outcome, weights=used * rng.integers(1, 50, shape), covariates=covariates)
    fits = jax.vmap(bradley_terry.fit)(data)
    exists = np.array(
        [has_estimate(*(x[i, used[i]] for x in (first, second, outcome, covariates))) for i in range(150)]
    )
    assert 30 < exists.sum() < 120
    assert_array_equal(fits.status, np.where(exists, Status.CONVERGED, Status.NO_ESTIMATE))
    assert_array_equal(np.isnan(np.column_stack(fits.params)).all(1), ~exists)
    drawn = np.any(used & (outcome == 0.5), axis=1)[exists]
    assert_array_equal(np.asarray(fits.num_params)[exists], 5 + drawn)
    assert_array_equal(np.asarray(fits.params.draw)[exists] == -np.inf, ~drawn)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "odds"), [(2000, 1.5), (2000, 10)])
def test_chains_have_their_exact_gaps(size, odds):
    links = np.tile(np.arange(size - 1), 2)
    data = Comparisons(links, links + 1, np.repeat([1, 0], size - 1), weights=np.repeat([odds, 1], size - 1))
    assert_allclose(-np.diff(bradley_terry.fit(data).params.scores), np.log(odds), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("size", [200, 2000])
def test_one_pair_with_most_of_a_million_sorted_rows_loses_no_digits(rng, size):
    second = np.where(rng.random(10**6) < 0.7, 1, rng.integers(1, size, 10**6))
    outcome = np.sort(rng.random(10**6) < 0.7)
    fit = bradley_terry.fit(Comparisons(0, second, outcome, weights=np.full(10**6, 0.1)))
    wins, losses = (0.1 * np.bincount(second, x)[1:] for x in (outcome, ~outcome))
    scores, covariance = np.asarray(fit.params.scores), np.asarray(fit.covariance[:2, :2], float)
    assert_allclose(scores[0] - scores[1:], np.log(wins / losses), atol=2e-4)
    assert_allclose([1, -1] @ covariance @ [1, -1], 1 / wins[0] + 1 / losses[0], rtol=2e-4)
    assert_allclose(
        fit.log_likelihood, -np.sum(special.entr([wins, losses]).sum(0) - special.entr(wins + losses)), 1e-5
    )


def test_gradients_reach_weights_covariates_and_penalty(rng):
    first = rng.integers(0, 4, NUM_ROWS)
    second, outcome = (first + rng.integers(1, 4, NUM_ROWS)) % 4, rng.integers(0, 3, NUM_ROWS) / 2

    def outputs(weights, covariates, penalty):
        data = Comparisons(first, second, outcome, weights=weights, covariates=covariates, num_items=4)
        fit = bradley_terry.fit(data, penalty=penalty)
        return jnp.hstack([*fit.params, fit.log_likelihood])

    with jax.enable_x64():
        along = jax.jit(lambda point, change: jax.jvp(outputs, point, change))
        point = (1 + rng.random(NUM_ROWS), rng.normal(size=(NUM_ROWS, 1)), np.float64(0.5))
        change = jax.tree.map(lambda x: rng.random(x.shape), point)

        def moved(point, change, step):
            return np.asarray(along(jax.tree.map(lambda x, y: x + step * y, point, change), change)[0])

        assert_allclose(
            along(point, change)[1], (moved(point, change, 1e-5) - moved(point, change, -1e-5)) / 2e-5, 1e-5
        )
        # The first draws also raise ν from 0, which moves the other parameters.
        point, change = (point[0] * (outcome != 0.5), *point[1:]), (1.0 * (outcome == 0.5), 0 * point[1], 0 * point[2])
        expected = (moved(point, change, 1e-6) - moved(point, change, 0))[:5] / 1e-6
        assert_allclose(along(point, change)[1][:5], expected, rtol=1e-3)


@pytest.mark.slow
def test_reverse_gradients_equal_finite_differences(rng):
    data = games(BOTH_WAYS + record(0, 2, 1, 3))

    def gap(weights, penalty):
        rows = Comparisons(data.first, data.second, data.outcome, weights=weights, num_items=4)
        return -jnp.diff(bradley_terry.fit(rows, link="probit", penalty=penalty).params.scores)[0]

    both, weights, change = jax.jit(jax.value_and_grad(gap, (0, 1))), data.weights + 0.5, rng.normal(size=NUM_ROWS)
    of_weights, of_penalty = both(weights, 1.0)[1]
    steps = [0.01, -0.01]
    assert_allclose(of_weights @ change, -np.diff([both(weights + h * change, 1.0)[0] for h in steps]) / 0.02, 2e-3)
    assert_allclose(of_penalty, -np.diff([both(weights, 1 + h)[0] for h in steps]) / 0.02, 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("link", "draw"), [("logit", -0.5), ("probit", -np.inf)])
def test_vmapped_fits_recover_the_truth_and_their_intervals_cover_it(link, draw):
    first, second = np.tile(np.nonzero(~np.eye(6, dtype=bool)), 20)
    schedule = Comparisons(first, second, 1, covariates=np.ones(len(first)))
    truth = bradley_terry.Params(np.linspace(-0.8, 0.8, 6), np.array([0.3]), draw)
    seasons = bradley_terry.sample(jax.random.key(0), schedule, *truth, shape=(2000,), link=link)

    def analyze(season):
        fit = bradley_terry.fit(season, link=link)
        return jnp.hstack(fit.params), jnp.hstack(fit.standard_errors)

    estimates, errors = jax.jit(jax.vmap(analyze))(seasons)
    free = np.isfinite(np.hstack(truth))
    misses = np.asarray(estimates)[:, free] - np.hstack(truth)[free]
    coverage = np.mean(np.abs(misses) < 1.96 * errors[:, free], axis=0)
    assert np.all(np.abs(misses.mean(0)) < 0.2 * misses.std(0))
    assert np.all((coverage > 0.93) & (coverage < 0.97))
    for i in (0, 1000, 1999):
        alone = bradley_terry.fit(jax.tree.map(lambda x, i=i: x[i], seasons), link=link)
        assert_allclose(estimates[i], np.hstack(alone.params), atol=1e-5)


@pytest.mark.slow
def test_resamples_may_lack_draws_or_an_estimate_and_have_their_own_errors():
    data = games([*record(0, 1, 6, 2), (0, 1, 0.5, 1)], names="AB")

    def analyze(resample):
        fit = bradley_terry.fit(resample)
        return fit, resample.weights[:3], fit.covariance[0, 0]

    draws, counts, variances = inference.bootstrap(jax.random.key(0), analyze, data, 300)
    wins, losses, levels = np.asarray(counts, float).T
    exists = (wins > 0) & (losses > 0)
    assert_array_equal(draws.converged, exists)
    assert draws.num_failed == np.sum(~exists) > 10 and np.sum(exists & (levels == 0)) > 10
    assert np.isnan(variances[~exists]).all()
    wins, losses, levels = (x[exists] for x in (wins, losses, levels))
    assert_allclose(2 * draws.params.scores[exists, 0], np.log(wins / losses), atol=1e-5)
    assert_allclose(np.exp(draws.params.draw[exists]), levels / np.sqrt(wins * losses), rtol=1e-5)
    assert_allclose(4 * variances[exists], 1 / wins + 1 / losses, rtol=1e-4)
    bounds = np.array(inference.difference_intervals(draws))[:, 0, 1]
    assert_allclose(bounds, np.quantile(np.log(wins / losses), [0.025, 0.975]), atol=1e-5)
    assert_array_equal(inference.rank_intervals(draws), [[0, 0], [1, 1]])
    with pytest.raises(ValueError, match="keep no rows"):
        _ = draws.standard_errors
    with pytest.raises(ValueError, match="keep no rows"):
        draws.sample(jax.random.key(0))


@pytest.mark.slow
def test_the_leaderboard_agrees_with_r():
    """The values are those of a Poisson log-linear model in R's `glm`."""
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "leaderboard.py"))
    fit, top, bottom = names["fit"], *map(names["teams"].index, ["Leicester City FC", "Aston Villa FC"])
    assert_allclose(np.hstack(fit.params)[[top, bottom, -2, -1]], [1.800989, -2.273661, 0.378699, -0.058657], 1e-4)
    assert_allclose(names["test"], [7.710397, stats.chi2.sf(7.710397, 1), 1], rtol=1e-3)
    assert_allclose(names["win"] + names["level"] + names["loss"], 1, rtol=1e-6)
    assert names["best"][top] == 0 and names["worst"][bottom] == 19 and names["worst"][top] < names["best"][bottom]
    lines = [line.split() for line in fit.summary().splitlines()]
    assert lines[4][0] == "Leicester" and lines[-1][-2:] == ["-0.05866", "0.1206"]


def test_standard_errors_of_many_items_are_refused_and_the_fit_holds_no_square():
    size, rows = 100_000, jax.ShapeDtypeStruct((10**6,), jnp.int32)

    def fit(*rows):
        return bradley_terry.fit(Comparisons(*rows, num_items=size))

    assert f"{size}x{size}" not in (text := jax.jit(fit).lower(rows, rows, rows).as_text()) and f"{size**2}" not in text
    with pytest.raises(ValueError, match="limited to 10000 items"):
        _ = jax.eval_shape(fit, rows, rows, rows).standard_errors


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: bradley_terry.fit(data, link="probit", draws="davidson"), 'draws="half"'),
        (lambda data: bradley_terry.fit(data, link="cloglog"), "link must be"),
        (lambda data: bradley_terry.fit(data, penalty=-1.0), "penalty must be"),
        (lambda data: bradley_terry.log_prob(data, [0, 0, 0]), "scores has 3 items"),
        (lambda data: bradley_terry.log_prob(data, np.zeros(4), [1]), "0 covariates"),
        (lambda data: bradley_terry.log_prob(data, np.zeros(4), draw=np.nan), "draw must be"),
        (lambda data: bradley_terry.sample(jax.random.key(0), data, [0, 0, 0, np.nan]), "scores must be"),
    ],
)
def test_bad_arguments_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(games(BOTH_WAYS))
