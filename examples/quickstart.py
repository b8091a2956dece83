"""Fit N³POM to house prices, then draw a million rankings and recover the parameters that made them.

The prices are Yeh's (2018) Real Estate Valuation data, CC BY 4.0; see data/README.md.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jaxrank as jrk
from jaxrank.models import mallows, plackett_luce
from jaxrank.ordinal import n3pom

# How does each covariate move the odds that a price exceeds u?
table = np.loadtxt(Path(__file__).parent / "data" / "real-estate.csv", delimiter=";", skiprows=1)
table = np.delete(table, 270, axis=0)  # One extreme price, which the paper also drops.
x, price = table[:, :-1], table[:, -1]
names = ["house age", "distance to station", "shops nearby"]
model = n3pom.fit(x, price).params

print("Effect s(u) of one standard deviation on the log odds that the price exceeds u")
print(f"{'':20}  u = 20  u = 40  u = 70")
for name, row in zip(names, (model.effects([20, 40, 70]) * x.std(axis=0)).T, strict=True):
    print(f"{name:20}" + "".join(f"{effect:8.2f}" for effect in row))

grid = np.linspace(price.min(), price.max(), 200)
figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
axes.plot(grid, model.effects(grid) * x.std(axis=0), label=names)
axes.plot(price, np.full(len(price), 0.02), "|", color="gray", alpha=0.3, transform=axes.get_xaxis_transform())
axes.axhline(0, color="black", linewidth=0.5)
axes.set(xlabel="price u (10,000 TWD per ping)", ylabel="effect s(u) of one standard deviation")
axes.legend()
figure.savefig("effects.png", dpi=150)
print("The curves are in effects.png")

# A million rankings of ten items around a center.
center, concentration = jnp.array([3, 0, 7, 1, 9, 4, 2, 8, 5, 6]), 0.4
ranks = mallows.sample(jax.random.key(0), center, concentration, shape=(1_000_000,))
print("\nMean distance of a million Mallows rankings from their center")
for distance in (jrk.distances.kendall, jrk.distances.footrule, jrk.distances.cayley, jrk.distances.ulam):
    print(f"{distance.__name__:20}{distance(ranks, center).mean():8.2f}")

estimate = mallows.fit(ranks).params
print(f"\ncenter         true {center}, fitted {estimate.center}")
print(f"concentration  true {concentration:.3f}, fitted {estimate.concentration:.3f}")

# And a million from scores.
scores = jnp.linspace(1, -1, 5)
fit = plackett_luce.fit(plackett_luce.sample(jax.random.key(1), scores, shape=(1_000_000,)))
print(f"\nTrue scores {scores}\n{fit.summary()}")
