"""Weir beside its own clean run of the same flow."""

import json
import os
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter, sleep
from typing import Any

from bench import Bench, Row, shown
from workloads import TRANSFORM_BLOCKS, flow


def guarded(test: str, block: str) -> str:
    return "tolerance: {errors: unlimited}, " + flow(
        "orders.csv", f"{{if: '{test}', then: [{block}]}}, {TRANSFORM_BLOCKS}"
    )


CLEAN = flow("orders.csv", TRANSFORM_BLOCKS)
WARN = "log: {warning: '\"odd order \" & id'}"
PAIRS = {
    "A warning on every row": (guarded("qty < 0", WARN), guarded("qty > 0", WARN)),
    "1% error rows": (guarded("RECNUM() % 100 == 100", "reject: id"), guarded("RECNUM() % 100 == 0", "reject: id")),
    "`batch: 200`": (CLEAN, CLEAN.replace("file: out.csv", "file: out.csv, batch: 200")),
}


class Service:
    def __init__(self, link: str) -> None:
        self.base, token = link.split("/#token=")
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.opener.addheaders = [("Authorization", f"Bearer {token}")]

    def call(self, path: str, body: bytes | None = None) -> Any:
        with self.opener.open(self.base + path, body) as reply:
            return reply.read() if path == "/metrics" else json.load(reply)

    def run(self, bench: Bench) -> float:
        bench.clear()
        started, run = perf_counter(), self.call("/api/apps/app/runs", b"")["run"]
        while not (bench.folder / "out.csv").exists():
            sleep(0.002)
        while not self.call(f"/api/apps/app/runs/{run}")["ended"]:
            sleep(0.002)
        return perf_counter() - started

    def run_watched(self, bench: Bench) -> float:
        """With a scrape and the console's calls ten times as often as the console makes them."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(0.1):
                self.call("/metrics")
                self.call(f"/api/apps/app/runs/{self.call('/api/apps/app')['recent'][0]['run']}")

        watcher = threading.Thread(target=watch)
        watcher.start()
        seconds = self.run(bench)
        ended.set()
        watcher.join()
        return seconds


@contextmanager
def served(bench: Bench) -> Iterator[Service]:
    environment = {name: value for name, value in os.environ.items() if name != "WEIR_TOKEN"}
    with subprocess.Popen(
        [bench.weir, "serve", bench.folder, "--listen", "127.0.0.1:0"],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
    ) as process:
        try:
            yield Service(next(line for line in process.stderr or [] if "#token=" in line).split()[-1])
        finally:
            process.terminate()
            process.communicate()


def rows(bench: Bench) -> Iterator[Row]:
    bench.need("orders.csv")
    for work, flows in PAIRS.items():
        if bench.wants(work):
            clean, ours = bench.in_turns(*(partial(bench.run, each) for each in flows))
            yield Row(
                work, f"{shown(ours)}, {bench.peak()}", f"clean {shown(clean)}", f"{ours / clean:.2f} times as long"
            )
    if bench.wants("service"):
        command = bench.command(CLEAN)

        def direct() -> float:
            bench.clear()
            return bench.timed(command)

        with served(bench) as service:
            line, plain, watched = bench.in_turns(
                direct, partial(service.run, bench), partial(service.run_watched, bench)
            )
        yield Row(
            "Through the service", shown(plain), f"command line {shown(line)}", f"{plain / line:.2f} times as long"
        )
        yield Row(
            "Scraped and watched in the service",
            shown(watched),
            f"unwatched {shown(plain)}",
            f"{watched / plain:.2f} times as long",
        )
