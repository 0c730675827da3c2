"""A virtual machine that is reached over ssh, and can reach nothing itself."""

import json
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 300


class FailedError(Exception):
    """A scenario has found something wrong."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise FailedError(what)


def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        expect(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(1)


class Machine:
    """Its disk is a layer over the image, which stays as it was built."""

    def __init__(self, image: Path, directory: Path) -> None:
        self.image, self.disk, self.console = image, directory / "disk.qcow2", image / "console.log"
        self.qemu: subprocess.Popen[bytes] | None = None
        self.port = 0
        layer = ["-f", "qcow2", "-F", "raw", "-b", str(image / "disk.img"), str(self.disk)]
        subprocess.run(["qemu-img", "create", "-q", *layer], check=True)

    def boot(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = {
            "-accel": "tcg",
            "-m": "1024",
            "-smp": "2",
            "-display": "none",
            "-serial": f"file:{self.console}",
            "-kernel": str(self.image / "kernel"),
            "-initrd": str(self.image / "initrd"),
            "-append": "root=/dev/vda rw console=ttyS0 quiet",
            "-drive": f"file={self.disk},if=virtio",
            "-nic": f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22",
        }
        arguments = [word for option in options.items() for word in option]
        self.qemu = subprocess.Popen(
            ["qemu-system-x86_64", "-no-reboot", *arguments], stderr=subprocess.DEVNULL
        )
        # Other users may log in only once the boot has got this far.
        until(
            f"the boot; see {self.console}",
            lambda: self.holds("systemctl is-active systemd-user-sessions"),
        )

    def cut_power(self) -> None:
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()

    def reboot(self) -> None:
        self.holds("systemctl reboot")
        until("the shutdown", lambda: self.qemu and self.qemu.poll() is not None)
        self.boot()

    def ssh(self, user: str, line: str) -> list[str]:
        """The command that logs in, runs a line and logs out."""
        options = [
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            "BatchMode=yes",
            "ConnectTimeout=10",
            "IdentityAgent=none",
            "KexAlgorithms=curve25519-sha256",
        ]
        login = [
            "-q",
            "-F",
            "none",
            "-i",
            str(self.image / "key"),
            "-p",
            str(self.port),
            f"{user}@127.0.0.1",
        ]
        return ["ssh", *(f"-o{option}" for option in options), *login, line]

    def run(self, line: str, user: str = "user", stdin: bytes = b"") -> str:
        ran = subprocess.run(
            self.ssh(user, line),
            input=stdin,
            capture_output=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        expect(
            ran.returncode == 0,
            f"{line} exited {ran.returncode}: {(ran.stdout + ran.stderr).decode()}",
        )
        return ran.stdout.decode()

    def json(self, line: str, user: str = "user") -> Any:
        return json.loads(self.run(line, user))

    def holds(self, line: str) -> bool:
        """Whether a line succeeds as root, which is no login of the user's."""
        return (
            subprocess.run(
                self.ssh("root", line), input=b"", capture_output=True, check=False
            ).returncode
            == 0
        )
