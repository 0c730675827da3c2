"""Limits that the kernel enforces, and what ends a job when the machine runs out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from .machine import Machine, expect, until

WORK = "python3 -IS work.py"
JOB_CGROUPS = "/sys/fs/cgroup/user.slice/*/user@*/*/meanwhile-jobs-*/j*"


def install_work(machine: Machine, directory: str) -> None:
    program = Path(__file__).with_name("work.py").read_bytes()
    machine.run(f"mkdir -p {directory} && cat >{directory}/work.py", stdin=program)


def finish(machine: Machine, options: str, line: str) -> Any:
    return machine.json(f"cd limits && mw --json run --wait {options} -c '{line}' || true")


def seconds_of(job: Any) -> float:
    started, ended = (datetime.fromisoformat(job[time]) for time in ("started_at", "ended_at"))
    return (ended - started).total_seconds()


@contextmanager
def beside_a_bystander(machine: Machine) -> Iterator[None]:
    """Whatever happens inside must leave the daemon, another job and its keeper as they were."""
    install_work(machine, "limits")
    job = machine.run(f"cd limits && mw run {WORK} 20 0 3600").strip()
    daemon = machine.json("mw --json status")["pid"]
    yield
    expect(machine.json("mw --json status")["pid"] == daemon, "the daemon was killed")
    stopped = machine.json(f"mw --json stop {job}")[0]
    expect(stopped["stopped_by"] == "user", f"another job was ended: {stopped}")
    until("the jobs' cgroups to go", lambda: not machine.holds(f"ls -d {JOB_CGROUPS}"))


def cgroup_limits(machine: Machine) -> str:
    enforcement = machine.json("mw --json status")["limits"]
    expect(enforcement["cgroups"] and enforcement["cpus"], f"it has no cgroups: {enforcement}")
    with beside_a_bystander(machine):
        for sandbox in ("", "--sandbox"):
            line = f"(setsid {WORK} 30 0 900 &); {WORK} 300 0 900; echo went on"
            job = finish(machine, f"{sandbox} --memory 150M", line)
            expect(job["stopped_by"] == "memory_limit", f"wrong state: {job}")
            for part in ("limit of 150.0 MiB", "Its peak was 150.0 MiB", "work.py 300"):
                expect(part in job["stop_reason"], f"the reason lacks {part!r}: {job}")
            expect(not machine.holds("pgrep -f '[w]ork.py 30 '"), "a process is left")

            # The cache of a file that is larger than the limit is no reason to kill.
            line = "head -c 200M /dev/zero >large && rm large"
            job = finish(machine, f"{sandbox} --memory 100M", line)
            expect(job["exit_code"] == 0, f"writing a file went wrong: {job}")

            forks = 'python3 -ISc "import os, time\nwhile os.fork(): pass\ntime.sleep(900)"'
            job = finish(machine, f"{sandbox} --pids 12", forks)
            expect("limit of 12 processes" in str(job["notes"]), f"no fork was refused: {job}")

        job = finish(machine, "--cpus 0.25", f"{WORK} 0 1 0 & {WORK} 0 1 0; wait")
        cores = job["cpu_seconds"] / seconds_of(job)
        expect(job["cpu_seconds"] >= 2 and cores < 0.3, f"it used {cores:.2f} cores: {job}")

        job = finish(machine, "", f"{WORK} 60 0 5 | {WORK} 60 0 5")
        expect(job["peak_memory_bytes"] > 120 << 20, f"the peak is not the whole tree's: {job}")

    # A job's cgroup outlives the daemon that asked for it.
    line = f"until [ -e go ]; do sleep 1; done; rm go; {WORK} 300 0 0"
    job_id = machine.run(f"cd limits && mw run --memory 100M -c '{line}'").strip()
    machine.run("kill -9 $(pgrep -ox mwd); touch limits/go")
    # The same program holds the sandbox's namespaces, for an hour after their last job.
    keepers = "pgrep -u user -ax mw-keeper | grep -v -e --hold"
    until("the kill", lambda: not machine.holds(keepers))
    job = machine.json(f"mw --json show {job_id}")
    expect(job["stopped_by"] == "memory_limit", f"without a daemon, it ended so: {job}")
    return f"memory and processes are bounded, also in a sandbox; `--cpus 0.25` gave {cores:.2f}"


def oom_killer(machine: Machine) -> str:
    with beside_a_bystander(machine):
        for options, line in (
            ("", f"{WORK} 2000 0 0; echo went on"),
            ("--sandbox", f"{WORK} 2000 0 0; echo went on"),
            ("", f"for i in $(seq 12); do {WORK} 120 0 900 & done; wait"),
        ):
            job = finish(machine, options, line)
            expect("OOM killer ended it" in str(job["notes"]), f"the cause is not named: {job}")
            expect(job["state"] == "exited" and job["exit_code"] != 0, f"wrong state: {job}")
            expect(not machine.holds("pgrep -f '[w]ork.py 120 '"), "a process is left")
    return "three jobs were killed whole and say why; the daemon, keepers and another job ran on"


def oomd(machine: Machine) -> str:
    """Swap and a soft bound on the user's memory make the pressure that systemd-oomd acts on."""
    unit = f"user@{machine.run('id -u').strip()}.service"
    properties = f"systemctl set-property --runtime {unit}"
    with beside_a_bystander(machine):
        machine.run(
            f"""set -e; fallocate -l 300M /swap; chmod 600 /swap; mkswap /swap; swapon /swap
            mkdir -p /run/systemd/oomd.conf.d
            printf '[OOM]\\nDefaultMemoryPressureDurationSec=3s\\n' >/run/systemd/oomd.conf.d/a.conf
            systemctl start systemd-oomd
            {properties} MemoryHigh=200M ManagedOOMMemoryPressure{{=kill,Limit=10%}}""",
            "root",
        )
        job = finish(machine, "", f"{WORK} 700 0 900")
        machine.run(
            f"""set -e; {properties} MemoryHigh=infinity ManagedOOMMemoryPressure=auto
            systemctl stop systemd-oomd{{.socket,}}; swapoff /swap; rm /swap""",
            "root",
        )
        expect("systemd-oomd ended it" in str(job["notes"]), f"the cause is not named: {job}")
    return "it killed one job, which says so; the daemon, keepers and another job ran on"
