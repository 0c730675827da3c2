"""Checks that each notice of a burst arrives.

Claude Code drops lines that come too fast, and cuts a line after 500 UTF-16 units.
"""

import threading
import time
from collections.abc import Iterator
from pathlib import Path

from .agents import Agent
from .finding import Finding
from .model import Model
from .notices import mentions, monitor_lines
from .turn import Turn, gate

JOBS = [f"j{number}" for number in range(1, 17)]
SECONDS_APART = 0.3
# The burst is over once no request has come for this many seconds.
SETTLED = 10
CUT_MARK = "...(truncated)"
# Each is too long for a line. An emoji takes two UTF-16 units, and quoting doubles `"` and `\`.
OUTPUTS = ["\N{GRINNING FACE}" * 600, '"\\' * 300, "plain " * 100]


def end_jobs() -> None:
    for job in JOBS:
        gate(job).write_text("\n")
        time.sleep(SECONDS_APART)


def check(agent: Agent, model: Model) -> Iterator[Finding]:
    agent.open().say()
    turn = Turn(agent, model)
    for index, job in enumerate(JOBS):
        Path(f"output-{index}").write_text(OUTPUTS[index % len(OUTPUTS)] + "\n")
        turn.start(job, f"cat output-{index}", name=f"a-name-that-also-takes-room-{index}")
    turn.finish()
    model.assert_idle()

    threading.Thread(target=end_jobs, daemon=True).start()
    # Each request repeats the conversation, so the last has all that the model got.
    request = model.settle(SETTLED)
    assert request, "it was not woken"

    wrong = {job: count for job in JOBS if (count := mentions(request, job)) != 1}
    yield Finding(
        f"hears once of each of {len(JOBS)} jobs that end {SECONDS_APART} s apart",
        f"these came otherwise: {wrong}" if wrong else None,
    )
    if agent.name != "claude":
        return
    lines = monitor_lines(request)
    assert lines, request.body
    cut = [line for line in lines if line.endswith(CUT_MARK)]
    yield Finding(
        "cuts no monitor line",
        f"{len(cut)} of {len(lines)} were cut, such as {cut[0][:150]!r}" if cut else None,
    )
