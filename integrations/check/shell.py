"""Checks the hook on the agent's own shell, the doctor, and a removal."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .agents import Agent
from .finding import Finding
from .model import Model
from .turn import Turn, mw

# It ends at once, since there is no such file.
LINE = "tail -f missing; echo ran-4''2"
SLOW = "sh slow"


def check(agent: Agent, model: Model) -> Iterator[Finding]:
    # The first run teaches the daemon, and later ones are quick.
    Path("slow").write_text("test -e quick || sleep 31\n")
    slow = mw("run", "-c", SLOW)["id"]
    window = agent.open()
    window.say()
    turn = Turn(agent, model)

    def fault(is_right: object) -> str | None:
        return None if is_right else turn.request.ending()

    turn.shell("echo plain-4''2")
    is_untouched = turn.request.count("plain-42") and not turn.request.count("meanwhile: this")
    yield Finding("an ordinary line is left alone", fault(is_untouched))
    turn.shell(LINE)
    is_denied = turn.request.count("monitor {") and not turn.request.count("ran-42")
    yield Finding("a watcher is denied, with the call to make", fault(is_denied))
    turn.shell(LINE)
    yield Finding("the same line then goes through", fault(turn.request.count("ran-42")))

    subprocess.run(["mw", "wait", slow], check=True, capture_output=True)
    Path("quick").touch()
    turn.shell(f"{SLOW} && echo slow-4''2")
    is_advised = turn.request.count("usually takes 31s") and turn.request.count("slow-42")
    yield Finding("a slow command runs, and gets advice", fault(is_advised))
    turn.finish()
    window.close()

    report = subprocess.run(["mw", "doctor"], capture_output=True, text=True).stdout
    is_known = re.search(rf"✓ {agent.name} .*; version \d", report)
    yield Finding("`mw doctor` knows its version", None if is_known else report)

    assert mw("setup", agent.name, "--remove", "--yes")["changed"]
    subprocess.run(agent.stop_server, shell=True, capture_output=True)
    agent.open().say()
    turn = Turn(agent, model)
    turn.shell(LINE)
    is_gone = turn.request.count("ran-42") and not turn.request.count("job_start")
    yield Finding("a removal takes the tools and the hooks", fault(is_gone))
