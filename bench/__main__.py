"""Runs the chosen rows and prints them as a Markdown table. Exits 1 if a target is missed."""

import sys
from pathlib import Path

from . import (
    agent,
    builds,
    hooks,
    jobs,
    long_work,
    notices,
    plugins,
    queues,
    sandbox,
    scale,
    stacks,
    steps,
    views,
)
from .rig import Rig

ROWS = [
    jobs.start_and_wait,
    jobs.exit_to_waiter,
    steps.steps_of_a_start,
    steps.steps_of_an_end,
    steps.steps_of_a_queue,
    steps.steps_of_a_listing,
    steps.steps_of_a_sandbox,
    steps.parts_of_the_daemon,
    jobs.flood,
    jobs.terminal_flood,
    jobs.readers,
    jobs.at_rest,
    jobs.listing,
    jobs.survivors,
    jobs.crash,
    scale.under_load,
    queues.queue_step,
    queues.queue_backlog,
    notices.exit_to_notice,
    notices.watched_flood,
    agent.shell_call,
    agent.furnished_prompt,
    agent.exit_to_wake,
    agent.line_to_wake,
    long_work.snapshots,
    long_work.long_conversation,
    plugins.quiet_prompt,
    hooks.shell_hook,
    sandbox.sandboxed_true,
    sandbox.forward,
    sandbox.sandbox_at_rest,
    stacks.stack_up,
    stacks.stack_at_rest,
    views.web_page,
    builds.cold_install,
]


def main(programs: str, *names: str) -> int:
    chosen = [row for row in ROWS if not names or row.__name__ in names]
    if len(chosen) < len(names):
        sys.exit(f"the rows are: {', '.join(row.__name__ for row in ROWS)}")
    print("| Measure | meanwhile | Beside it | Target | Met |\n|---|---|---|---|---|")
    all_met = True
    for measure in chosen:
        with Rig(Path(programs).resolve()) as rig:
            for row in measure(rig):
                met = {True: "yes", False: "**no**", None: ""}[row.met]
                print(
                    f"| {row.name} | {row.ours} | {row.peers} | {row.target} | {met} |", flush=True
                )
                all_met &= row.met is not False
    return 0 if all_met else 1


sys.exit(main(*sys.argv[1:]))
