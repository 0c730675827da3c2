"""Checks the parts side by side. scripts/manual has the usage."""

import argparse
import difflib
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .pages import Mismatch, normalise, rewrite
from .parts import Part, read_parts
from .scenarios import SCENARIOS

AT_ONCE = 4
# Whatever a part leaves ends with its namespaces. The `exit` keeps bash as their first process,
# which reaps the daemons.
ISOLATE = (
    *("timeout", "--foreground", "--signal=KILL", "300"),
    *("unshare", "--pid", "--net", "--uts", "--mount-proc", "--kill-child"),
    *("bash", "-c", '"$@"; exit', "bash"),
)


@dataclass(frozen=True)
class Outcome:
    part: Part
    seconds: float
    # Why it did not get to its end.
    error: str
    differences: dict[int, str]

    def diff(self) -> str:
        lines: list[str] = []
        for block in self.part.blocks:
            if real := self.differences.get(block.line):
                place = f"{self.part.page.name}:{block.line}"
                shown, printed = normalise(block.text), normalise(real)
                lines += difflib.unified_diff(shown, printed, place, "real", lineterm="")
        return "\n".join(lines)


def run(part: Part, base: Path, is_updating: bool) -> Outcome:
    began, directory = time.monotonic(), Path(tempfile.mkdtemp(dir=base))
    # The other machine's user has its home in there.
    directory.chmod(0o755)
    places = (base / "docs", base / "programs", directory)
    arguments = (*map(str, places), part.name, "update" if is_updating else "check")
    command = (*ISOLATE, sys.executable, "-B", "-m", "manual_check.inside", *arguments)
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    seconds = time.monotonic() - began
    if ran.returncode != 0:
        return Outcome(part, seconds, ran.stderr or f"It ended with status {ran.returncode}.", {})
    differences = {int(line): text for line, text in json.loads(ran.stdout).items()}
    return Outcome(part, seconds, "", differences)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/manual")
    parser.add_argument("base", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("docs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--update", action="store_true", help="put the real output on the pages")
    parser.add_argument("--only", default="", help="run the parts whose name contains this")
    options = parser.parse_args()
    parts = read_parts(options.docs)
    if lost := SCENARIOS.keys() - parts.keys():
        raise Mismatch(f"no page or heading matches the scenario {lost.pop()!r}")
    chosen = [part for name, part in parts.items() if options.only in name]
    if not chosen:
        raise Mismatch(f"the parts are: {', '.join(parts)}")

    has_failed = False
    updates: dict[Path, dict[int, str]] = defaultdict(dict)
    with ThreadPoolExecutor(len(chosen) if options.update else AT_ONCE) as pool:
        for outcome in pool.map(lambda part: run(part, options.base, options.update), chosen):
            problem = outcome.error or ("" if options.update else outcome.diff())
            print(f"{'FAILED' if problem else 'ok'} {outcome.part.name} ({outcome.seconds:.0f} s)")
            if problem:
                has_failed = True
                print(problem)
            elif outcome.differences:
                updates[outcome.part.page].update(outcome.differences)
    for page, texts in updates.items():
        rewrite(page, texts)
        print(f"Updated {page.name}; read the change before you commit it.")
    return int(has_failed)


try:
    sys.exit(main())
except Mismatch as mismatch:
    sys.exit(f"FAILED: {mismatch}")
