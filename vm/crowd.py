"""A benchmark: eight agents' builds and tests, on a machine that holds three of the large ones."""

import json
from dataclasses import dataclass

from .limits import WORK, install_work
from .machine import Machine, expect

AGENTS = 8
# Each has its mebibytes, its seconds of computing, and its seconds of waiting.
BUILD, BROWSER_TESTS, UNIT_TESTS = (f"{WORK} {size}" for size in ("220 3 0", "220 0 5", "20 0 5"))
MOST_SLOTS = 5
ALLOWANCE = 1.15
# Each agent has a worktree of one repository.
SET_UP = f"""set -e; cd crowd/1; git init; git add .
git -c user.name=Agent -c user.email=agent@localhost commit -m Begin
for agent in $(seq 2 {AGENTS}); do git worktree add ../$agent; done"""
# The agents begin at different steps of the same round. OPTIONS stands for those of `mw run`.
ROUND = f"""cd crowd; steps=('{BUILD}' '{UNIT_TESTS}' '{BROWSER_TESTS}')
kills() {{ awk '/^oom_kill /{{print $2}}' /proc/vmstat; }}
python3 -ISc 'import time
while True:
    total, _, available = (int(line.split()[1]) for line in open("/proc/meminfo").readlines()[:3])
    print(total - available, flush=True); time.sleep(0.25)' >used &
meter=$! agents=() before=$(kills) began=$SECONDS; : >failures
for agent in $(seq {AGENTS}); do
    for step in 0 1 2; do
        mw run --wait --conversation agent$agent --cwd $agent OPTIONS \\
            -- ${{steps[(agent + step) % 3]}} >/dev/null 2>&1 || echo >>failures
    done & agents+=($!)
done
wait "${{agents[@]}}"; kill $meter
echo "[$((SECONDS - began)), $(sort -n used | tail -1), $(($(kills) - before)), $(wc -l <failures)]"
"""


@dataclass
class Outcome:
    seconds: int
    peak_kib: int
    oom_kills: int
    failures: int


def try_round(machine: Machine, name: str, options: str) -> Outcome:
    outcome = Outcome(*json.loads(machine.run(ROUND.replace("OPTIONS", options))))
    figures = f"{outcome.seconds} s | {outcome.peak_kib >> 10} MiB | {outcome.oom_kills}"
    print(f"| {name} | {figures} | {outcome.failures} |")
    return outcome


def crowd(machine: Machine) -> str:
    install_work(machine, "crowd/1")
    machine.run(SET_UP)
    print("| Run | Time | Peak memory | Processes killed | Jobs failed |\n|---|---|---|---|---|")
    fixed = []
    for slots in range(1, MOST_SLOTS + 1):
        machine.run(f"mw queue fixed --slots {slots}")
        name = f"{slots} slots" if slots > 1 else "One at a time"
        fixed.append(try_round(machine, name, "--queue fixed"))
    try_round(machine, "All at once", "")
    first = try_round(machine, "`heavy`, the first time", "--queue heavy")
    heavy = try_round(machine, "`heavy`", "--queue heavy")
    best = min(outcome.seconds for outcome in fixed if not outcome.failures)
    expect(not any(one.oom_kills or one.failures for one in (first, heavy)), "`heavy` lost a job")
    expect(heavy.seconds < fixed[0].seconds, "`heavy` is no quicker than one at a time")
    ratio = f"`heavy` takes {heavy.seconds / best:.2f} × the time of the best number of slots"
    expect(heavy.seconds <= ALLOWANCE * best, ratio)
    return ratio
