"""What the sandbox costs: to start, to reach through a forward, and at rest."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .rig import Rig, Row, interleaved, ms

DOWNLOAD_BYTES = 2 << 30
REST_SECONDS = 30
CACHES = (".cache", ".cargo", ".npm")
SERVER = f"""
import socket, sys
server, block = socket.create_server(("127.0.0.1", int(sys.argv[1]))), bytes(1 << 20)
while True:
    with server.accept()[0] as client:
        for _ in range({DOWNLOAD_BYTES >> 20}):
            client.sendall(block)
"""


def project(rig: Rig) -> str:
    """A small git checkout, in a home with the usual caches and a key."""
    for name in (*CACHES, ".ssh", ".config", "app/src"):
        (rig.dir / name).mkdir(parents=True)
    subprocess.run(["git", "init", "--quiet", rig.dir / "app"], check=True)
    return str(rig.dir / "app")


def children(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def sandboxed_true(rig: Rig) -> Iterator[Row]:
    options = ("run", "--sandbox", "--cwd", project(rig))
    yield time_true(rig, options, "a bare home")
    for number in range(40):
        (rig.dir / f".tool{number}").mkdir()
    yield time_true(rig, options, "a home with 40 more entries")


def time_true(rig: Rig, options: tuple[str, ...], where: str) -> Row:
    job = rig.mw(*options, "-c", "sleep 300")
    command = Path(f"/proc/{children(job['pid'])[0]}/cmdline").read_text().split("\0")
    rig.mw("stop", job["id"])
    same_mounts = command[1 : command.index("--")]
    ours, bwrap = interleaved(
        200,
        lambda: rig.run("mw", *options, "--wait", "-c", "true"),
        lambda: rig.run("bwrap", *same_mounts, "bash", "-c", "true"),
    )
    name, ratio = f"A sandboxed `true`, in {where}", f"{ms(ours)}, {ours / bwrap:.2f} × bubblewrap"
    return Row(name, ratio, f"bubblewrap {ms(bwrap)}", "≤ 1.5 ×", ours <= 1.5 * bwrap)


def serve(rig: Rig, *options: str) -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    rig.mw(
        "run", "--service", "--ready-port", str(port), *options, "python3", "-c", SERVER, str(port)
    )
    return port


def download(port: int) -> None:
    buffer, total = bytearray(1 << 20), 0
    with socket.create_connection(("127.0.0.1", port)) as server:
        while length := server.recv_into(buffer):
            total += length
    assert total == DOWNLOAD_BYTES


def forward(rig: Rig) -> Iterator[Row]:
    inside, outside = serve(rig, "--sandbox", "--cwd", project(rig)), serve(rig)
    ours, direct = interleaved(7, lambda: download(inside), lambda: download(outside))
    speed, direct_speed = (
        f"{DOWNLOAD_BYTES / seconds / 2**30:.1f} GiB/s" for seconds in (ours, direct)
    )
    ratio = f"{speed}, {direct / ours:.2f} × direct"
    yield Row(
        "A download through a forward",
        ratio,
        f"direct {direct_speed}",
        "≥ 0.5 ×",
        direct >= ours / 2,
    )


def sandbox_at_rest(rig: Rig) -> Iterator[Row]:
    serve(rig, "--sandbox", "--cwd", project(rig))
    daemon = rig.mw("status")["pid"]
    holder = int(next(rig.dir.glob("mw/state/sandboxes/*/holder")).read_text().split("-")[0])
    everyone = [holder, daemon]
    for pid in everyone:
        everyone += children(pid)

    def nanoseconds() -> int:
        threads = [
            f"/proc/{pid}/task/{thread}"
            for pid in everyone
            for thread in os.listdir(f"/proc/{pid}/task")
        ]
        return sum(int(Path(f"{thread}/schedstat").read_text().split()[0]) for thread in threads)

    time.sleep(10)
    before = nanoseconds()
    time.sleep(REST_SECONDS)
    percent = (nanoseconds() - before) / (REST_SECONDS * 1e9) * 100
    name = "A sandboxed server at rest, with its namespace process and the daemon"
    yield Row(name, f"{percent:.3f}% of a core", "", "≤ 0.1%", percent <= 0.1)
