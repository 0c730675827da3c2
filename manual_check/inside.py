"""Runs one part in its namespaces, and prints the blocks that differ as JSON.

The arguments are DOCS PROGRAMS DIRECTORY NAME and "check" or "update".
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from remote_check.rig import PATH, eventually, shell
from stack_check.processes import running

from .pages import Mismatch
from .parts import Part, read_parts
from .reader import Reader
from .scenarios import SCENARIOS
from .stand_ins import MODEL_PORT
from .terminal import PATIENCE_SECONDS

HOME = "/home/me"
GIT_SETTINGS = "[user]\nname = me\nemail = me@example.com\n[init]\ndefaultBranch = main\n"


def make_home(programs: str, directory: Path) -> None:
    """Gives this user an empty home at the path that the pages show, and a new environment."""
    shell(f"""
        ip link set lo up; hostname localhost
        mount -t tmpfs tmpfs /home; mkdir -p {HOME}/.cargo/bin
        mount --bind -o ro {shlex.quote(programs)} {HOME}/.cargo/bin
        cd {shlex.quote(str(directory))}
        awk -F: -v OFS=: '$3 == 0 {{ $6 = "{HOME}" }} 1' /etc/passwd >users
        mount --bind users /etc/passwd
    """)
    os.environ.clear()
    os.environ.update(
        HOME=HOME,
        MW_HOME=f"{HOME}/.meanwhile",
        MW_NO_SYSTEMD="1",
        PATH=f"{HOME}/.cargo/bin:{directory}/bin:{directory}/slurm/bin:{PATH}",
        LANG="C.UTF-8",
        SHELL="/bin/bash",
        TMUX_TMPDIR=str(directory),
        ANTHROPIC_API_KEY="dummy",
        ANTHROPIC_BASE_URL=f"http://127.0.0.1:{MODEL_PORT}",
    )
    Path(HOME, ".gitconfig").write_text(GIT_SETTINGS)


def follow(part: Part, reader: Reader) -> None:
    if scenario := SCENARIOS.get(part.name):
        scenario(reader)
    reader.run_on()
    if reader.blocks:
        raise Mismatch(f"{part.page.name}:{reader.blocks[0].line}: nothing ran this block")

    def has_jobs() -> bool:
        return any(not job["ended_at"] for job in reader.mw("jobs", "--all"))

    eventually("the page to leave no job running", lambda: not has_jobs(), PATIENCE_SECONDS)


def main(docs: str, programs: str, directory: str, name: str, mode: str) -> None:
    # This mounts over /home and signals what it sees, so it must see only its own processes.
    if running():
        sys.exit("Please run scripts/manual, which gives each part namespaces of its own.")
    part = read_parts(Path(docs))[name]
    make_home(programs, Path(directory))
    reader = Reader(part.blocks, Path(directory), is_updating=mode == "update")
    try:
        follow(part, reader)
    except (Mismatch, SystemExit, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"{error}\nThe terminal shows:\n{reader.terminal.screen()}")
    print(json.dumps(reader.differences))


main(*sys.argv[1:])
