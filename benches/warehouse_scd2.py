"""`scd2` on PostgreSQL beside set-based SQL."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import Bench, Row
from databases import Database, postgres

KEYS = 500_000
COLUMNS = """sk bigint generated always as identity primary key, id bigint not null, name text, city text, tier bigint,
    valid_from date not null, valid_to date, unique (id, valid_from)"""
SCD2 = "scd2: {connection: db, table: t, key: [id], at: day, fields: [name, city, tier]}"
CHECK = """select count(*), count(valid_to), sum(hashtext(concat_ws('|', id, name, city, tier, valid_from, valid_to))) from t"""

# It takes several changes of a key. Unlike `scd2`, it counts on none being back-dated or of the same time as another.
FIND_CHANGES = """create temp table changes as
    select id, name, city, tier, day, lead(day) over (partition by id order by day) as next_day, first_day
    from (
        select s.*, min(day) filter (where is_change) over (partition by id) as first_day from (
            select s.*, case when lag(day) over w is null
                then t.id is null or (s.name, s.city, s.tier) is distinct from (t.name, t.city, t.tier)
                else (s.name, s.city, s.tier) is distinct from (lag(s.name) over w, lag(s.city) over w, lag(s.tier) over w)
                end as is_change
            from s left join t on t.id = s.id and t.valid_to is null
            window w as (partition by s.id order by day)) s) s
    where is_change"""


def by_hand(file: str) -> list[str]:
    return [
        "begin",
        "set local work_mem = '256MB'",
        "create temp table s (id bigint, name text, city text, tier bigint, day date)",
        rf"\copy s from {file} csv header",
        "analyze s",
        FIND_CHANGES,
        "analyze changes",
        "update t set valid_to = day from changes c where c.id = t.id and day = first_day and valid_to is null",
        "insert into t (id, name, city, tier, valid_from, valid_to) select id, name, city, tier, day, next_day from changes",
        "commit",
    ]


def write_inputs(folder: Path) -> None:
    """The second file has two days. On each, a third of its records are changes, a third new and a third unchanged."""
    pick = random.Random(1)

    def line(key: int, tier: int, day: str) -> str:
        return f"{key},Customer number {key},City {key % 997},{tier},{day}\n"

    header = "id,name,city,tier,day\n"
    (folder / "members.csv").write_text(header + "".join(line(key, 0, "2024-01-01") for key in range(KEYS)))
    lines = [header]
    for month in (2, 3):
        keys = pick.sample(range(KEYS * 3 // 2), KEYS // 2)
        lines += (line(key, pick.choice([0, month]), f"2024-0{month}-01") for key in keys)
    (folder / "member-changes.csv").write_text("".join(lines))


def rows(bench: Bench) -> Iterator[Row]:
    loaded = [*by_hand("members.csv"), "vacuum analyze t"]
    races = [
        ("`scd2` into PostgreSQL, first load", "members.csv", []),
        ("`scd2` into PostgreSQL, changes", "member-changes.csv", loaded),
    ]
    if not any(bench.wants(work) for work, _, _ in races):
        return
    write_inputs(bench.folder)
    with postgres(bench.folder) as url:
        database = Database(bench, "PostgreSQL", url)
        for work, file, before in races:
            yield from database.race(
                work,
                partial(database.fresh, COLUMNS, *before),
                ("set-based SQL", partial(database.shell, *by_hand(file))),
                partial(database.weir, file, SCD2),
                CHECK,
            )
