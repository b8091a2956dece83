"""Repeat the two studies of Okuno and Harada (2024): house prices, here with bands, and synthetic data.

The prices are Yeh's (2018) Real Estate Valuation data, CC BY 4.0; see data/README.md.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from jaxrank.ordinal import Censored, n3pom, npom, pom

# House prices.
table = np.loadtxt(Path(__file__).parent / "data" / "real-estate.csv", delimiter=";", skiprows=1)
table = np.delete(table, 270, axis=0)  # One extreme price, which the paper also drops.
x, price = (table[:, :-1] - table[:, :-1].mean(0)) / table[:, :-1].std(0), table[:, -1]
names = ["house age", "distance to station", "shops nearby"]

fit = n3pom.fit(x, price, names=names)
draws = n3pom.bootstrap(jax.random.key(0), fit)
pvalues = n3pom.variation_test(fit, draws).pvalue
grid = np.linspace(price.min(), price.max(), 200)
pointwise, simultaneous = n3pom.bands(fit, draws, grid), n3pom.bands(fit, draws, grid, simultaneous=True)
effects, by_mps = fit.params.effects(grid), n3pom.fit(x, price, method="mps").params.effects(grid)

figure = Figure(figsize=(11, 3.8), layout="constrained")
panels = figure.subplots(1, 3)
for k, axes in enumerate(panels):
    axes.plot(grid, effects[:, k], color="C0", label="default fit")
    axes.plot(grid, by_mps[:, k], "--", color="C1", label="the paper's algorithm")
    for (lower, upper), label, alpha in [(pointwise, "95% pointwise", 0.3), (simultaneous, "95% simultaneous", 0.12)]:
        axes.fill_between(grid, lower[:, k], upper[:, k], color="C0", alpha=alpha, linewidth=0, label=label)
    axes.plot(price, np.full(len(price), 0.02), "|", color="gray", alpha=0.3, transform=axes.get_xaxis_transform())
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set(title=f"{names[k]}\nconstant effect: p = {pvalues[k]:.2g}", xlabel="price u (10,000 TWD per ping)")
panels[0].set_ylabel("effect s(u) of one standard deviation")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("real-estate.png", dpi=150)
print(f"{fit.summary()}\n\nThe curves and their bands are in real-estate.png\n")

# Synthetic data: logit P(Y <= u | x) = 2u - 9 + (-1 + m1 u²) x1 + (1 + m2 u²) x2, for u from 1 to 7.
CASES = np.array([(0.05, -0.05), (0.05, 0.05), (0.05, 0), (0, 0)])
NUM_SETS, NUM_ROWS = 12, 1000
u = np.linspace(1, 7, 121)
middle = abs(u - 4.5) < 1.501

rng = np.random.default_rng(0)
shape = len(CASES), NUM_SETS, NUM_ROWS
angle = rng.uniform(0, 2 * np.pi, shape)
xs = rng.uniform(size=(*shape, 1)) * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
square, constant = np.einsum("csnd,cd->csn", xs, CASES), 9 + xs[..., 0] - xs[..., 1] + rng.logistic(size=shape)
discriminant = 1 + square * constant
ys = np.clip(np.where(discriminant > 0, constant / (1 + np.sqrt(abs(discriminant))), 7), 1, 7)
jitter = rng.uniform(-0.5, 0.5, shape)
truth = np.array([1, -1]) - u[:, None] ** 2 * CASES[:, None, None]


def of_levels(model):
    """The effects at the six thresholds, joined by straight lines."""
    effects = jnp.broadcast_to(model.coefficients, (6, 2))
    return jnp.stack([jnp.interp(u, jnp.arange(1.5, 7), column) for column in effects.T], axis=1)


def by_n3pom(x, y, **options):
    return n3pom.fit(x, y, **options).params.effects(u)


estimators = {
    "POM, rounded": lambda x, y, _: of_levels(pom.fit(x, y.round() - 1, num_levels=7).params),
    "NPOM, rounded": lambda x, y, _: of_levels(npom.fit(x, y.round() - 1, num_levels=7, penalty=30.0).params),
    "N³POM by MPS, continuous": lambda x, y, _: by_n3pom(x, y, method="mps"),
    "N³POM, continuous": lambda x, y, _: by_n3pom(x, Censored.clipped(y, 1, 7)),
    "N³POM, rounded": lambda x, y, _: by_n3pom(x, Censored.levels(y.round(), 1, 7)),
    "N³POM, jittered": lambda x, y, jitter: by_n3pom(x, jnp.clip(y.round() + jitter, 1, 7)),
}

print(f"Mean squared error of the effects for u in [1, 7] (and in [3, 6]): the median of {NUM_SETS} data sets\n")
print(f"{'(m1, m2)':26}" + "".join(f"{f'({m1:g}, {m2:g})':>17}" for m1, m2 in CASES))
errors = {}
for name, estimator in estimators.items():
    squares = np.mean((jax.jit(jax.vmap(jax.vmap(estimator)))(xs, ys, jitter) - truth) ** 2, axis=-1)
    errors[name] = np.median([squares.mean(-1), squares[..., middle].mean(-1)], axis=-1)
    print(f"{name:26}" + "".join(f"{whole:9.3f} ({inner:.3f})" for whole, inner in errors[name].T))
