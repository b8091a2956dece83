"""Rank the Premier League of 2015-16, with draws and a home advantage, and see how little one season settles.

The results are from footballcsv, CC0 1.0; see data/README.md.
"""

import csv
from pathlib import Path

import numpy as np

import jaxrank as jrk
from jaxrank.models import bradley_terry

with (Path(__file__).parent / "data" / "england_2015-16_eng.1.csv").open(encoding="utf-8") as file:
    matches = list(csv.DictReader(file))
teams = sorted({match["Team 1"] for match in matches})
home, away = ([teams.index(match[side]) for match in matches] for side in ("Team 1", "Team 2"))
scored, conceded = np.array([match["FT"].split("-") for match in matches], int).T
outcome = (1 + np.sign(scored - conceded)) / 2

# The first team of every row is at home, so the covariate is 1 throughout.
season = jrk.Comparisons(home, away, outcome, covariates=np.ones(len(matches)), names=teams)
fit = bradley_terry.fit(season)
scores, advantage, draw = fit.params
errors = fit.standard_errors
best, worst = jrk.inference.rank_intervals(fit, level=0.95)

print(f"{'':3} {'team':24} {'score':>6} {'± s.e.':>7}  95% interval for the place")
for place, team in enumerate(np.argsort(-scores, stable=True), 1):
    interval = f"{best[team] + 1:2} to {worst[team] + 1}"
    print(f"{place:3} {teams[team]:24} {scores[team]:6.2f} {errors.scores[team]:7.2f}  {interval}")

test = jrk.inference.likelihood_ratio_test(bradley_terry.fit(jrk.Comparisons(home, away, outcome, names=teams)), fit)
print(f"\nPlaying at home adds {advantage[0]:.2f} ± {errors.advantage[0]:.2f} to a score (p = {test.pvalue:.3f}).")
print(f"Equal teams on neutral ground draw {np.exp(draw) / (2 + np.exp(draw)):.0%} of their matches.")

host, guest = teams.index("Leicester City FC"), teams.index("Arsenal FC")
fixture = jrk.Comparisons(host, guest, [1, 0.5, 0], covariates=[1, 1, 1], names=teams)
win, level, loss = np.exp(fit.log_prob(fixture))
print(f"{teams[host]} at home to {teams[guest]}: win {win:.0%}, draw {level:.0%}, loss {loss:.0%}.")
