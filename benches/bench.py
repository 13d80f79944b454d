"""Timing whole processes, in turns."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent


class Row(NamedTuple):
    work: str
    weir: str
    beside: str
    result: str


def shown(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s"


@dataclass
class Bench:
    weir: Path
    folder: Path
    rounds: int
    only: list[str]

    def wants(self, work: str) -> bool:
        return not self.only or any(word in work for word in self.only)

    def need(self, *inputs: str) -> None:
        for name in inputs:
            if not (self.folder / name).exists():
                subprocess.run([sys.executable, "-B", HERE / "inputs.py", name], cwd=self.folder, check=True)

    def clear(self) -> None:
        for file in self.folder.glob("out*"):
            file.unlink()
        shutil.rmtree(self.folder / ".weir/apps", ignore_errors=True)

    def timed(self, command: Sequence[str | Path]) -> float:
        started = perf_counter()
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        seconds = perf_counter() - started
        if done.returncode:
            sys.exit(f"{command} failed: {done.stderr}")
        return seconds

    def command(self, flow: str, *options: str, database: str = "sqlite:out.db") -> list[str | Path]:
        """Writes an app of one flow, given as the inside of a YAML `{}`."""
        (self.folder / "app.yaml").write_text(f"{{connections: {{db: '{database}'}}, flows: {{load: {{{flow}}}}}}}")
        return [self.weir, "run", "app.yaml", "--metrics-file", "run.prom", *options]

    def run(self, flow: str, *options: str, database: str = "sqlite:out.db") -> float:
        self.clear()
        return self.timed(self.command(flow, *options, database=database))

    def peak(self) -> str:
        """The last run's peak memory, as the kernel told it."""
        lines = (self.folder / "run.prom").read_text().splitlines()
        return f"{float(next(line for line in lines if line.startswith('process_peak')).split()[1]) / 2**20:.0f} MiB"

    def report(self) -> Any:
        """The last run's flow."""
        printed = subprocess.check_output([self.weir, "history", "app.yaml", "--json", "--limit", "1"], cwd=self.folder)
        return json.loads(printed, parse_float=str)["flows"][0]

    def in_turns(self, *contenders: Callable[[], float]) -> list[float]:
        """The median seconds of each. The last has the last turn."""
        turns = [[contender() for contender in contenders] for _ in range(self.rounds)]
        return [median(times) for times in zip(*turns, strict=True)]
