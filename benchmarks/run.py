"""Time each job beside its peer and print a Markdown table. Arguments keep the jobs whose names contain one."""

import sys
import time

import comparisons
import jax
import jobs
import levels
import numpy as np
import rank_models
import training


def timed(function, args):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return time.perf_counter() - start, result


def warm_seconds(*calls):
    """Median times, in alternating bursts so that both sides meet the same load."""
    times = [[] for _ in calls]
    for _ in range(3):
        for record, call in zip(times, calls, strict=True):
            deadline = time.perf_counter() + 0.1
            while time.perf_counter() < deadline:
                record.append(timed(*call)[0])
    return [np.median(record) for record in times]


def measure(job):
    """The job's line of the table, and whether it reached its floor."""
    host = job.make(np.random.default_rng(0))
    device = jax.block_until_ready(jax.device_put(host))
    jax.clear_caches()
    first, result = timed(job.ours, device)
    if callable(job.peer):
        peer_args = device if job.peer_uses_jax else [x[: job.peer_rows] for x in host]
        compared = result if job.peer_rows is None else result[: job.peer_rows]
        job.agree(compared, job.peer(*peer_args))
        ours, theirs = warm_seconds((job.ours, device), (job.peer, peer_args))
        theirs *= len(host[0]) / len(peer_args[0])
    else:
        if job.peer is not None:
            job.agree(result, None)
        (ours,), theirs = warm_seconds((job.ours, device)), job.peer
    scratch = jax.jit(job.ours).lower(*device).compile().memory_analysis().temp_size_in_bytes
    passed = job.floor is None or theirs / ours >= job.floor
    beside = ["", ""] if theirs is None else [rounded(1e3 * theirs), rounded(theirs / ours)]
    cells = [job.name, rounded(1e3 * ours), job.peer_name, *beside]
    cells += [f"{job.floor or ''}{'' if passed else ' (missed)'}", f"{first:.1f}", f"{scratch / 1e6:.1f}"]
    return "| " + " | ".join(cells) + " |", passed


def rounded(number):
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def main(patterns):
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| Job | ms | Peer | Peer ms | Ratio | Floor | First call, s | Scratch, MB |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    missed = 0
    for job in [*jobs.JOBS, *comparisons.JOBS, *rank_models.JOBS, *levels.JOBS, *training.JOBS]:
        if not patterns or any(pattern in job.name for pattern in patterns):
            line, passed = measure(job)
            missed += not passed
            print(line, flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
