"""Just enough of a PrefLib reader to load the reference data."""

import re

import numpy as np

from jaxrank import Rankings


def read(path, unlisted):
    text = path.read_text(encoding="utf-8")
    size = int(re.search(r"NUMBER ALTERNATIVES: (\d+)", text)[1])
    ballots = [line.split(":") for line in text.splitlines() if line and not line.startswith("#")]
    ranks = np.full((len(ballots), size), size)
    for row, (_, order) in zip(ranks, ballots, strict=True):
        for place, group in enumerate(re.findall(r"\{[^}]*\}|\d+", order)):
            row[[int(item) - 1 for item in re.findall(r"\d+", group)]] = place
    where = ranks < size if unlisted == "absent" else None
    return Rankings(ranks, where=where, weights=[int(count) for count, _ in ballots])
