"""Two installations: one here, and one for another user behind a link that can be cut."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
FAR_UID = 61000
ROOMY = "[jobs]\nmax_running = 500\nmax_running_daemon = 500\n"


def shell(line: str) -> str:
    return subprocess.check_output(["bash", "-ec", line], text=True, env={"PATH": PATH})


def check(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {what}")


def eventually(what: str, holds: Callable[[], bool], seconds: float = 120) -> float:
    """Returns how long it took."""
    began = time.monotonic()
    while not holds():
        check(time.monotonic() - began < seconds, f"waited {seconds} s for {what}")
        time.sleep(0.2)
    return time.monotonic() - began


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def processes(name: str, uid: int) -> list[int]:
    """In this pid namespace, which has only what this check has started."""
    found = subprocess.run(["pgrep", "-xu", str(uid), name], capture_output=True, check=False)
    return [int(pid) for pid in found.stdout.split()]


class Near:
    """The installation that starts the jobs."""

    def __init__(self, home: Path, programs: Path, more_path: str = "") -> None:
        self.work = home / "work"
        self.work.mkdir(parents=True)
        self.program = programs / "mw"
        self.env = {"HOME": str(home), "MW_HOME": str(home / "mw"), "PATH": more_path + PATH}

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.program, *arguments],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )

    def ok(self, *arguments: str) -> str:
        ran = self.run(*arguments)
        check(ran.returncode == 0, f"mw {arguments}: {ran.stderr}")
        return ran.stdout.strip()

    def json(self, *arguments: str) -> Any:
        return json.loads(self.run("--json", *arguments).stdout)

    def notices(self, conversation: str) -> list[Any]:
        """Takes all that wait."""
        taken: list[Any] = []
        while more := self.run("--json", "--conversation", conversation, "notices").stdout.strip():
            taken += map(json.loads, more.splitlines())
        return taken


class Far:
    """A host with a user, a home and a network namespace of its own, and no meanwhile yet."""

    def __init__(self, base: Path) -> None:
        self.home = base / "far"
        self.ssh_config = base / "ssh_config"
        (self.home / ".config/meanwhile").mkdir(parents=True)
        (self.home / ".config/meanwhile/config.toml").write_text(ROOMY)
        shutil.copy("/etc/passwd", base / "passwd")
        with (base / "passwd").open("a") as users:
            users.write(f"far:*:{FAR_UID}:{FAR_UID}::{self.home}:/bin/bash\n")
        (base / "sshd_config").write_text(
            f"ListenAddress 10.77.0.2\nHostKey {base}/host_key\nPidFile none\nUsePAM no\n"
            f"AuthorizedKeysFile {base}/user_key.pub\nStrictModes no\n"
        )
        self.ssh_config.write_text(
            f"Host big\nHostName 10.77.0.2\nUser far\nIdentityFile {base}/user_key\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {base}/known_hosts\n"
        )
        shell(f"""
            cd {base}; chown -R {FAR_UID}:{FAR_UID} far; mount --bind passwd /etc/passwd
            for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            echo "10.77.0.2 $(cat host_key.pub)" >known_hosts
            mount -t tmpfs tmpfs /run; mkdir /run/sshd
            ip netns add far; ip link add near type veth peer name far netns far
            ip address add 10.77.0.1/24 dev near; ip link set near up; ip link set lo up
            ip -n far address add 10.77.0.2/24 dev far
            ip -n far link set far up; ip -n far link set lo up
            ip netns exec far /usr/sbin/sshd -f {base}/sshd_config -E {base}/sshd.log
        """)

    def add_to(self, near: Near) -> None:
        near.ok("hosts", "add", "big", "--agents", "--yes", "--ssh-config", str(self.ssh_config))

    def set_link(self, is_up: bool) -> None:
        """A link that is down loses packets, and closes nothing."""
        shell(f"ip -n far link set far {'up' if is_up else 'down'}")

    def reset_connections(self) -> None:
        for pid in processes("sshd", FAR_UID):
            kill(pid)
