"""Shared by the workloads, each of which prints one number. Peers run theirs with their own Python."""

import time


def milliseconds_each(job, seconds=2.0, warmup=20, clock=time.perf_counter):
    for _ in range(warmup):
        job()
    count, began, until = 0, clock(), time.perf_counter() + seconds
    while time.perf_counter() < until:
        job()
        count += 1
    return 1000 * (clock() - began) / count
