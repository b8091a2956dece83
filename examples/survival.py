"""A simulated trial with censored survival times, in which the treatment's benefit wears off."""

import jax
import numpy as np

from jaxrank.ordinal import Censored, n3pom

rng = np.random.default_rng(0)
treated, age = rng.integers(0, 2, 3000), rng.normal(60, 10, 3000)

# The cumulative hazard after t years is t / 2 without the treatment and (t / 3)^1.5 with it, times an age factor.
exposure = rng.exponential(size=3000) * np.exp(-0.03 * (age - 60))
lifetime = np.where(treated, 3 * exposure ** (1 / 1.5), 2 * exposure)
follow_up = rng.uniform(2, 8, 3000)
years = Censored.right(np.minimum(lifetime, follow_up), event=lifetime <= follow_up)

# Under this link, constant effects would be Cox's proportional hazards.
fit = n3pom.fit(np.c_[treated, age], years, link="cloglog", names=["treated", "age"])
print(f"{np.mean(lifetime > follow_up):.0%} of the times are censored.\n\n{fit.summary()}\n")

pvalues = n3pom.variation_test(fit, n3pom.bootstrap(jax.random.key(0), fit, 100)).pvalue
print(f"Are the hazards proportional? treated: p = {pvalues[0]:.2f}, age: p = {pvalues[1]:.2f}\n")

model, patients, t = fit.params, np.array([[0, 60], [1, 60]]), np.array([[0.5], [1], [2], [4]])
survival, true_survival = model.survival(patients, t), np.exp(-np.c_[t / 2, (t / 3) ** 1.5])
hazards = model.hazard(patients, t)
print("At age 60   survival untreated (true)   treated (true)   hazard ratio (true)")
for year, found, true, (without, under) in zip(t[:, 0], survival, true_survival, hazards, strict=True):
    columns = f"{found[0]:20.2f} ({true[0]:.2f}){found[1]:10.2f} ({true[1]:.2f})"
    print(f"{year:4g} years{columns}{under / without:15.2f} ({(year / 3) ** 0.5:.2f})")
print("\nMedian survival in years: {:.2f} untreated, {:.2f} treated".format(*model.quantile(patients, 0.5)))
