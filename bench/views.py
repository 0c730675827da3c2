"""The web page in Chromium, with 10,000 jobs and a full log."""

import json
from collections.abc import Iterator
from pathlib import Path

from .rig import Rig, Row, ms
from .scale import add_records

JOBS = 10_000
REPOSITORY = Path(__file__).resolve().parent.parent


def web_page(rig: Rig) -> Iterator[Row]:
    add_records(rig, JOBS)
    job = rig.mw("run", "--wait", "-c", "seq -f 'line %0100g.' 200000")["id"]
    rig.env["NODE_PATH"] = str(REPOSITORY / "target/test-tools/node_modules")
    script, url = str(REPOSITORY / "bench/page.cjs"), rig.output("mw", "web")
    seconds = json.loads(rig.output("node", script, rig.program("chromium"), url, job))
    at_rest = seconds.pop("rest")
    yield Row(
        f"The web page with {JOBS:,} jobs and a log of 9 MiB",
        ", ".join(f"{step} {ms(took)}" for step, took in seconds.items()),
        "",
        "each ≤ 1 s",
        max(seconds.values()) <= 1,
    )
    name = "Its scripts and layouts in 10 s in which nothing changes"
    yield Row(name, ms(at_rest), "", "0", at_rest == 0)
