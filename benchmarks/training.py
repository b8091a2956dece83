"""Minibatch training, at two sizes to show that its time is linear in the rows, and a trained model's methods."""

import jax
import numpy as np
from job import Job

from jaxrank.ordinal import N3POM, Censored, train


def fan(num_rows):
    def make(rng):
        x = rng.uniform(-1, 1, (num_rows, 5)).astype(np.float32)
        return x, (x.sum(1) + rng.logistic(size=num_rows).astype(np.float32)) / (1 + x[:, 0] / 2)

    return make


def trained(x, y):
    key = jax.random.key(0)
    return train(N3POM.from_data(x, y, key=key), x, y, key=key, progress=False)


JOBS = [Job(f"train, N³POM, {size:,} × 5", trained, fan(size), "none", None, None) for size in (400_000, 1_000_000)]

MODEL = N3POM(5, response_range=(-10, 10), domain=(-1, 1), key=jax.random.key(0))
METHODS = {
    "log_prob": lambda x, y: MODEL.log_prob(x, y),
    "log_prob of rounded values": lambda x, y: MODEL.log_prob(x, Censored.rounded(y)),
    "hazard": lambda x, y: MODEL.hazard(x, y),
    "quantile": lambda x, _: MODEL.quantile(x, 0.9),
    "mean": lambda x, _: MODEL.mean(x),
}
JOBS += [Job(f"N3POM.{name}, 30,000 × 5", ours, fan(30_000), "none", None, None) for name, ours in METHODS.items()]
