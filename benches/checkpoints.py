"""What checkpoints write, as the state grows."""

import shutil
import subprocess
from collections.abc import Iterator

from bench import Bench, Row

BLOCKS = {
    "unique keys": "exception: {unique: [id], to: {file: out.csv}}",
    "groups": "aggregate: {by: [id], fields: {n: {count: id}}, do: [output: {groups: {count: n}}]}",
}
# A shell's count takes in those of the children that it has waited for.
COUNTING = '"$@" >/dev/null 2>&1 && awk "/^wchar/ {print \\$2}" /proc/$$/io; :'


def bytes_written(bench: Bench, block: str, records: int) -> int:
    (bench.folder / "out-ids.csv").write_text("id\n" + "".join(f"{number}\n" for number in range(records)))
    shutil.rmtree(bench.folder / ".weir", ignore_errors=True)
    command = bench.command(f"query: {{file: out-ids.csv}}, commit: {{every: 2000}}, for_each: [{block}]")
    return int(subprocess.check_output(["bash", "-c", COUNTING, "-", *command], cwd=bench.folder))


def rows(bench: Bench) -> Iterator[Row]:
    for name, block in BLOCKS.items():
        if bench.wants(work := f"Checkpoints of a million {name}, `every: 2000`"):
            tenth, all_of_them = (bytes_written(bench, block, records) for records in (100_000, 1_000_000))
            yield Row(
                work,
                f"{all_of_them / 1e6:.1f} MB written",
                f"100,000: {tenth / 1e6:.1f} MB",
                f"{all_of_them / tenth:.1f} times the bytes",
            )
