"""Chaos over SSH, and the time of a remote `true`."""

import os
import random
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .rig import FAR_UID, Far, Near, check, eventually, kill, processes, shell

JOBS = 1000
FAULTS = 100
ROUNDS = 200


def chaos(base: Path, programs: Path) -> None:
    seed = int(os.environ.get("MW_CHAOS_SEED", random.randrange(1 << 16)))
    dice, near, far = random.Random(seed), Near(base / "near", programs), Far(base)
    far.add_to(near)
    shell(f"git init -q {near.work}")
    near.ok("run", "--host", "big", "--sync", "--wait", "true")
    agent = ("--conversation", "k", "run", "--host", "big", "-c")

    def start(number: int) -> str:
        line = f"n={number}; echo $n >>~/ran; echo a$n; sleep 0.$((n % 10)); echo b$n"
        line += "; exit $((n % 100))"
        # A start that is refused must not run, so it is simply made again.
        while (ran := near.run(*agent, line)).returncode != 0:
            time.sleep(0.3)
        return ran.stdout.strip()

    ids: list[str] = []
    faults: Counter[str] = Counter()
    with ThreadPoolExecutor(4) as pool:
        for first in range(0, JOBS, JOBS // FAULTS):
            started = pool.map(start, range(first, first + JOBS // FAULTS))
            time.sleep(dice.uniform(0, 0.08))
            faults[strike(dice, far)] += 1
            ids += started

    silent = near.ok(*agent, "sleep 5")
    far.set_link(False)
    noticed = eventually("silence", lambda: near.json("show", silent)["unreachable_since"])
    far.set_link(True)
    eventually("the ends", lambda: all(job["ended_at"] for job in near.json("jobs", "--all")))

    jobs = {job["id"]: job for job in near.json("jobs", "--all")}
    for number, name in enumerate(ids):
        job = jobs[name]
        check(job["exit_code"] == number % 100, f"the code of {job}")
        check(Path(job["log"]).read_text() == f"a{number}\nb{number}\n", f"the log of {job}")
    ran = sorted(map(int, (far.home / "ran").read_text().split()))
    check(ran == list(range(JOBS)), "each job ran once")
    told = Counter(notice["job"] for notice in near.notices("k"))
    check(told == Counter([*ids, silent]), "each job raised one notice")
    print(f"chaos, seed {seed}: {JOBS} jobs each ran once through {dict(faults)}")
    print(f"a silent link was noticed after {noticed:.0f} s")


def strike(dice: random.Random, far: Far) -> str:
    fault = dice.choice(["link down", "connection reset", "our daemon", "its daemon"])
    if fault == "link down":
        far.set_link(False)
        time.sleep(dice.uniform(0.1, 1))
        # The connection may not have outlived it.
        if dice.random() < 0.5:
            far.reset_connections()
        far.set_link(True)
    elif fault == "connection reset":
        far.reset_connections()
    else:
        for pid in processes("mwd", 0 if fault == "our daemon" else FAR_UID):
            kill(pid)
    return fault


def latency(base: Path, programs: Path) -> None:
    near, far = Near(base / "near", programs), Far(base)
    far.add_to(near)
    ssh = ["ssh", "-F", str(far.ssh_config), "-S", str(base / "master")]
    subprocess.run([*ssh, "-MNf", "big"], check=True, env=near.env)
    commands = {
        "mw": [str(near.program), "run", "--host", "big", "--wait", "true"],
        "ssh": [*ssh, "big", "true"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            began = time.perf_counter()
            subprocess.run(
                command, check=True, cwd=near.work, env=near.env, stdin=subprocess.DEVNULL
            )
            times[name].append(1000 * (time.perf_counter() - began))
            time.sleep(0.02)
    ours, theirs = (statistics.median(times[name]) for name in commands)
    print(f"a remote true: {ours:.1f} ms, {ours / theirs:.2f} x ssh's {theirs:.1f} ms")
