"""Each scenario begins and ends on a running machine without jobs, and returns what it has seen."""

import json
import os
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .awake import awake
from .containers import docker, podman
from .crowd import crowd
from .limits import cgroup_limits, oom_killer, oomd
from .machine import Machine, expect, until
from .queues import clock, queue_reboot
from .stack import stack_reboot

# systemd ends a user's manager 10 s after their last logout.
LOGOUT_SECONDS = 25
POWER_CUTS = int(os.environ.get("MW_VM_POWER_CUTS", "20"))


def number(job_id: str) -> int:
    return int(job_id.removeprefix("j"))


def copy_programs(machine: Machine, directory: Path) -> None:
    """Puts built programs where the package would."""
    archive = subprocess.check_output(["tar", "-c", "-C", directory, "mw", "mwd", "mw-keeper"])
    machine.run(
        """set -e; mkdir /usr/libexec/meanwhile; cd /usr/libexec/meanwhile
        tar -x --no-same-owner; chmod 755 *; ln -s $PWD/{mw,mwd} /usr/bin; sync""",
        "root",
        archive,
    )


def install(machine: Machine, package: Path) -> str:
    if package.is_dir():
        copy_programs(machine, package)
    else:
        machine.run("cat >/tmp/mw.deb && dpkg --install /tmp/mw.deb", "root", package.read_bytes())
    report = machine.run("mw doctor")
    expect(
        machine.run("mw run --wait --sandbox --cwd $(mktemp -d -p ~) -- echo inside") == "inside\n",
        "no sandbox",
    )
    group = machine.run("cat /proc/$(pgrep -ox mwd)/cgroup")
    expect("/user@" in group and group.startswith("0::"), f"the daemon is in {group}")
    return f"{report.count('✓')} checks of `mw doctor` pass; the user's manager runs the daemon"


def logout(machine: Machine) -> str:
    job = machine.run("mw run -c 'until [ -e ~/go ]; do sleep 1; done; rm ~/go; exit 7'").strip()
    time.sleep(LOGOUT_SECONDS)
    expect(machine.holds("pgrep -u user -x sleep"), "the job died with the login")
    machine.run("mw daemon restart")
    time.sleep(LOGOUT_SECONDS)
    machine.run("touch ~user/go", "root")
    until("the login to end by itself", lambda: not machine.holds("pgrep -u user"))
    expect(machine.json(f"mw --json show {job}")["exit_code"] == 7, "its exit code is lost")
    return "the job outlived two logouts and a restart of the daemon; then the login ended"


def unit(machine: Machine) -> str:
    printed = machine.run(
        """set -e; job=$(mw run sleep 900); mw daemon install >&2
        before=$(pgrep -ox mwd); systemctl --user restart meanwhile
        test $before != $(pgrep -ox mwd)
        kill -9 $(pgrep -ox mwd); mw --json stop $job; mw daemon install --remove"""
    )
    expect(json.loads(printed)[0]["stopped_by"] == "user", f"the job was lost: {printed}")
    return "a job outlived the unit's installation, its restart and a crash"


def reboot(machine: Machine) -> str:
    ended = machine.json("mw --json run --wait -c 'echo kept; exit 3' || true")["id"]
    running = machine.run("mw run -c 'echo before; sleep 900'").strip()
    machine.reboot()
    jobs = {job["id"]: job for job in machine.json("mw --json jobs --all")}
    expect(jobs[ended]["exit_code"] == 3, f"an exit code is lost: {jobs[ended]}")
    expect(jobs[running]["state"] in ("stopped", "unknown"), f"wrong state: {jobs[running]}")
    expect(machine.run(f"mw logs {ended}; mw logs {running}") == "kept\nbefore\n", "a log is lost")
    expect(number(machine.run("mw run true")) == number(running) + 1, "the ids do not go on")
    return f"logs and codes are kept, and the job that ran is {jobs[running]['state']}"


def power_cuts(machine: Machine) -> str:
    chance, highest, accepted, kept = random.Random(1), 0, 0, 0
    # The flush leaves some of each burst on the disk, some half there, and some in memory.
    burst = """for i in $(seq 9999); do
        echo $(mw run -c "exit $((i % 100))" 2>/dev/null); ((i % 15)) || sync & done 2>/dev/null"""
    for cut in range(POWER_CUTS):
        with subprocess.Popen(
            machine.ssh("user", burst), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as client:
            lines = iter(client.stdout or ())
            ids = [next(lines).strip() for _ in range(chance.randrange(5, 80))]
            time.sleep(chance.random() / 5)
            machine.cut_power()
            ids += [line.strip() for line in lines]
        expect(number(ids[0]) > highest, f"{ids[0]} was given out before cut {cut}")
        highest = number(ids[-1])
        machine.boot()
        listing, checks, following = machine.run(
            "mw --json jobs --all; mw --json doctor; mw run true"
        ).splitlines()
        expect(all(check["health"] != "broken" for check in json.loads(checks)), checks)
        expect(number(following) > highest, f"{following} was given out twice")
        jobs = {job["id"]: job for job in json.loads(listing)}
        for index, job_id in enumerate(ids, 1):
            if job := jobs.get(job_id):
                expect(
                    job["state"] == "unknown" or job["exit_code"] == index % 100,
                    f"wrong state: {job}",
                )
        accepted += len(ids)
        kept += sum(jobs.get(job_id, {}).get("state") == "exited" for job_id in ids)
    return f"{POWER_CUTS} cuts, no id twice and no wrong state; {kept} of {accepted} ends were kept"


def nfs_home(machine: Machine) -> str:
    machine.run(
        """set -e; install -d -o roamer /srv/roamer; mkdir -p /net/roamer
        echo '/srv/roamer 127.0.0.1(rw,fsid=0,no_subtree_check)' >/etc/exports
        systemctl start nfs-server
        mount -t nfs4 127.0.0.1:/ /net/roamer""",
        "root",
    )
    expect(machine.run("mw run --wait echo hello", "roamer") == "hello\n", "no job runs")
    expect(
        "/var/tmp/meanwhile-" in machine.run("mw paths | grep ^data; mw daemon stop", "roamer"),
        "the data is on NFS",
    )
    shared = "~/.local/share/meanwhile"
    machine.run(
        f"export MW_DATA_DIR={shared}; mw run --wait echo earlier; mw daemon stop", "roamer"
    )
    expect(
        "earlier" in machine.run("mw jobs --all; mw daemon stop", "roamer"),
        "a database on NFS is no longer used",
    )
    machine.run(f"echo another >{shared}/machine", "roamer")
    expect(
        "hello" in machine.run("mw jobs --all; mw daemon stop", "roamer"),
        "another machine's database is used",
    )
    machine.run("umount --lazy /net/roamer", "root")
    return "a new database is on the local disk, and an old one serves only its own machine"


SCENARIOS: list[Callable[[Machine], str]] = [
    logout,
    unit,
    reboot,
    power_cuts,
    nfs_home,
    cgroup_limits,
    oom_killer,
    oomd,
    queue_reboot,
    clock,
    awake,
    crowd,
    stack_reboot,
    podman,
    docker,
]
