"""The share of a run's time that its page takes: `python benchmarks/page_cost.py`, with the arguments of `train`."""

import sys
import time

from unity_rl.cli.commands import app
from unity_rl.training.callbacks.page import Page

seconds = {}
write_first_page, write_last_page = Page._write_first_page, Page._write_last_page


def first(page):
    began = time.perf_counter()
    write_first_page(page)
    seconds["first page"] = time.perf_counter() - began


def last(page, has_failed):
    began = time.perf_counter()
    write_last_page(page, has_failed)
    seconds["last page"] = time.perf_counter() - began
    jobs = {job: getattr(page, f"_{job}").spent for job in ("noting", "studying", "filming", "writing")}
    run = page._reporter.seconds
    print(f"Of {run:.1f} s:", ", ".join(f"{job} {spent:.3f} s" for job, spent in (jobs | seconds).items()))
    fresh = sum(jobs.values())
    print(f"Keeping it fresh: {fresh / run:.2%}. With the first and last: {(fresh + sum(seconds.values())) / run:.2%}.")


if __name__ == "__main__":
    Page._write_first_page, Page._write_last_page = first, last
    app(["train", *sys.argv[1:]])
