"""Ten times the usual load, beside an installation that has none."""

import sqlite3
from collections.abc import Callable, Iterator
from functools import partial

from .agent import Model
from .rig import Rig, Row, interleaved, ms

RUNNING = 1_000
RECORDS = 100_000


def add_records(rig: Rig, count: int) -> None:
    """Copies of one real record and its notice, in a hundred other conversations."""
    for number in range(100):
        rig.mw("run", "--conversation", f"old{number}", "true")
    rig.mw("wait", *(f"j{number}" for number in range(1, 101)))
    rig.run("mw", "daemon", "stop")
    with sqlite3.connect(rig.dir / "mw/data/meanwhile.db") as db:
        for table, own_values in (
            ("jobs", {"request_id": "hex(randomblob(12))"}),
            ("runs", {"job": "job + :offset"}),
            ("notices", {}),
        ):
            names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")][1:]
            values = [own_values.get(name, name) for name in names]
            copy = (
                f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(values)} FROM {table}"
            )
            for offset in range(100, count, 100):
                db.execute(f"{copy} WHERE id <= 100", {"offset": offset})
    db.close()


def steps(rig: Rig) -> list[Callable[[], float | None]]:
    model = Model(rig, "bash")
    rig.mw("run", "--wait", "--conversation", "few", "true")
    return [
        partial(rig.run, "mw", "run", "--wait", "--", "true"),
        partial(rig.run, "mw", "jobs", "--conversation", "few"),
        partial(model.time_a_prompt, "talk"),
    ]


def under_load(rig: Rig) -> Iterator[Row]:
    add_records(rig, RECORDS)
    for _ in range(RUNNING):
        rig.run("mw", "run", "--conversation", "busy", "sleep", "900")
    assert len(rig.mw("jobs", "--all")) == RUNNING + RECORDS
    with Rig(rig.programs) as empty:
        times = interleaved(200, *steps(rig), *steps(empty))
    for index, step in enumerate(("Start `true`", "List a conversation's jobs", "Send a prompt")):
        loaded, unloaded = times[index], times[index + 3]
        yield Row(
            f"{step}, beside {RUNNING:,} running jobs and {RECORDS:,} records",
            f"{ms(loaded)}, {loaded / unloaded:.2f} ×",
            f"with none {ms(unloaded)}",
            "≤ 2 ×",
            loaded <= 2 * unloaded,
        )
