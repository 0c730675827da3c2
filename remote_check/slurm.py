"""What can go wrong on a cluster, and an array of 1,000 tasks."""

import itertools
import subprocess
import time
from pathlib import Path

from .rig import PATH, Near, check, eventually, kill, processes, shell

UP = Path(__file__).parent.parent / "crates/mw-testkit/src/cluster/up.bash"
TASKS = 1000


def cluster(base: Path, programs: Path) -> Near:
    """It shares this check's namespaces, and ends with them."""
    up = subprocess.Popen(
        ["bash", UP, base / "slurm", "8"], stdout=subprocess.PIPE, text=True, env={"PATH": PATH}
    )
    said = up.stdout.readline() if up.stdout else ""
    check(said == "up\n", f"Slurm did not start: {said}")
    return Near(base / "near", programs, f"{base}/slurm/bin:")


def faults(base: Path, programs: Path) -> None:
    near, slurm = cluster(base, programs), base / "slurm"

    def start(options: str, line: str = "echo begun; sleep 600") -> str:
        return near.ok("run", "--slurm", "--sbatch", options, "-c", line)

    def expect(job: str, words: str) -> None:
        near.run("wait", job, "--timeout", "5m")
        shown = near.ok("show", job)
        check(words in shown, f"{words!r} in {shown}")
        print(shown.splitlines()[0])

    late, cancelled, lost = start("-w n1 --time=1"), start("-w n1"), start("-w n2")
    lasting = start("-w n1", "echo begun; until [ -e go ]; do sleep 1; done; echo ended; exit 5")
    for job in (late, cancelled, lost, lasting):
        near.ok("wait", job, "--line", "begun", "--timeout", "2m")

    (slurm / "hold").touch()
    shell(f"{slurm}/bin/scontrol shutdown slurmctld")
    eventually("the controller's loss", lambda: near.json("show", lasting)["unreachable_since"])
    (slurm / "hold").unlink()
    eventually("its return", lambda: not near.json("show", lasting)["unreachable_since"])
    for pid in processes("mwd", 0):
        kill(pid)
    (near.work / "go").touch()
    expect(lasting, "exited with code 5")
    check(near.ok("logs", lasting) == "begun\nended", "the log across the restarts")

    shell(f"{slurm}/bin/scancel {near.json('show', cancelled)['slurm_job_id']}")
    kill(int((slurm / "n2.pid").read_text()))
    expect(cancelled, "scancel")
    expect(lost, "its node failed")
    expect(late, "time limit in Slurm")


def array(base: Path, programs: Path) -> None:
    near = cluster(base, programs)
    (near.work / "lines").write_text("".join(f"{number}\n" for number in range(TASKS)))
    line = "echo {} >>ran; [ $(({} % 100)) != 99 ]"
    began = time.monotonic()
    job = near.ok("--conversation", "k", "run", "--slurm", "--each", "lines", "-c", line)
    near.run("wait", job)
    seconds = time.monotonic() - began
    time.sleep(12)
    notices = near.notices("k")
    check(len(notices) == 1 and "990 succeeded and 10 did not" in str(notices), str(notices)[:999])
    ran = sorted(map(int, (near.work / "ran").read_text().split()))
    check(ran == list(range(TASKS)), "each task ran once")
    calls = [call.split() for call in (base / "slurm/calls").read_text().splitlines()]
    looks = [float(at) for program, at in calls if program == "squeue"]
    least = min(later - earlier for earlier, later in itertools.pairwise(looks))
    check(least >= 5, f"two looks were {least} s apart")
    check(time.time() - looks[-1] > 11, "no look without a job")
    print(f"{TASKS} tasks in {seconds:.0f} s: {len(looks)} squeue, at least {least:.1f} s apart")
