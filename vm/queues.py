"""Jobs that wait, while the machine reboots, loses power, sleeps, or has its clock set."""

import time
from datetime import datetime

from .machine import Machine, expect, until

# The flusher has a queued job on the disk well within this.
FLUSH_SECONDS = 5


def lines_of(machine: Machine, file: str) -> list[str]:
    """This is no login of the user's, so it starts no daemon."""
    return machine.run(f"cat ~user/{file} 2>/dev/null; true", "root").split()


def queue_reboot(machine: Machine) -> str:
    machine.run("loginctl enable-linger user", "root")
    machine.run("mw daemon install; sync")
    for name in ("reboot", "power cut"):
        machine.run(
            """set -e; rm -rf line; mkdir line; cd line; export WORD=kept
            mw run --queue line --name first -c 'echo first >>ran; sleep 900'
            mw run --after first --name orphan -c 'echo orphan >>ran'
            for n in 1 2 3; do mw run --queue line --name n$n -c "echo $n-\\$WORD >>ran"; done
            mw run --after n3 -c 'echo last >>ran'
            until [ -s ran ]; do sleep 1; done; sync ran ."""
        )
        if name == "reboot":
            machine.reboot()
        else:
            time.sleep(FLUSH_SECONDS)
            machine.cut_power()
            machine.boot()
        until(f"the queue after a {name}", lambda: "last" in lines_of(machine, "line/ran"))
        ran = lines_of(machine, "line/ran")
        expect(ran == ["first", "1-kept", "2-kept", "3-kept", "last"], f"after a {name}: {ran}")
        orphan = machine.json("cd line && mw --json show orphan")
        expect(orphan["stopped_by"] == "dependency", f"after a {name}: {orphan}")
    machine.run("mw daemon install --remove")
    machine.run("loginctl disable-linger user", "root")
    return "after a reboot and a power cut, each waiting job ran once and in order, with no login"


def clock(machine: Machine) -> str:
    def runs() -> list[str]:
        return sorted(lines_of(machine, "ticks"))

    def expect_runs(when: str, wanted: list[str]) -> None:
        until(f"the runs {when}", lambda: len(runs()) >= len(wanted))
        time.sleep(5)
        expect(runs() == wanted, f"{when}, these have run: {runs()}")

    machine.run("date --set '2031-01-01 12:00'", "root")
    jobs = machine.run(
        """set -e; mw run --every 1h -c 'echo hourly >>ticks'
        mw run --cron '0 2 * * *' -c 'echo nightly >>ticks'"""
    ).split()
    expect_runs("at first", ["hourly"])
    machine.run("date --set '2031-01-04 12:30'", "root")
    expect_runs("after three days' jump", ["hourly", "hourly", "nightly"])
    machine.run("date --set '2030-06-01 01:59:30'", "root")
    expect_runs("after a jump back", ["hourly", "hourly", "nightly", "nightly"])

    # The job is due in the middle of the sleep. A timer that slept too would fire 30 s late.
    job = machine.run("mw run --in 40s true").strip()
    woke = float(machine.run("rtcwake --mode mem --seconds 60 >&2 && date +%s", "root"))
    started = machine.json(f"mw --json wait {job}")[0]["started_at"]
    late = datetime.fromisoformat(started).timestamp() - woke
    expect(-5 < late < 15, f"the job started {late:.0f} s after the machine woke")
    machine.run(f"mw stop {' '.join(jobs)}")
    machine.run(f"date --set @{time.time():.0f}", "root")
    return "missed runs count as one, a clock that is set back loses none, and a sleep delays none"
