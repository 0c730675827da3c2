"""How long a user waits for `cargo install`."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .rig import Rig, Row

CHECKOUT = Path(__file__).resolve().parent.parent
FIRST_RELEASE = "f8a25c734a9a2f31c8b48608a0cde8176e0ef99f"


def install(commit: str, root: Path) -> float:
    """The seconds that it takes to install a commit, with the crates downloaded."""
    source = root / "source"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", CHECKOUT, source], check=True)
    subprocess.run(["git", "checkout", "--quiet", "-b", "timed", commit], cwd=source, check=True)
    subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=source, check=True)
    options = ["--quiet", "--locked", "--root", str(root), "--target-dir", str(root / "target")]
    start = time.perf_counter()
    subprocess.run(
        ["cargo", "install", *options, "--git", source.as_uri(), "meanwhile"], check=True
    )
    return time.perf_counter() - start


def minutes(seconds: float) -> str:
    return "{} min {} s".format(*divmod(round(seconds), 60))


def cold_install(rig: Rig) -> Iterator[Row]:
    ours = install("HEAD", rig.dir / "new")
    # The tour is taken as another user.
    rig.dir.chmod(0o755)
    tour = [
        sys.executable,
        "-B",
        str(CHECKOUT / "scripts/try_install.py"),
        str(rig.dir / "new/bin"),
    ]
    subprocess.run(tour, stdout=sys.stderr, check=True)
    first = install(FIRST_RELEASE, rig.dir / "old")
    figure = f"{minutes(ours)}, {ours / first:.2f} ×"
    met = ours <= 0.6 * first
    yield Row("A cold `cargo install`", figure, f"0.1.0 {minutes(first)}", "≤ 0.6 × 0.1.0", met)
