"""What the hook adds to each call of another agent's own shell."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator

from .rig import Rig, Row, ms

ROUNDS = 200


def shell_hook(rig: Rig) -> Iterator[Row]:
    def median(line: str, program: str = "mw") -> float:
        times = []
        for index in range(ROUNDS):
            event = {
                "session_id": "k",
                "hook_event_name": "PreToolUse",
                "cwd": "/",
                "tool_name": "Bash",
                "tool_input": {"command": f"{line} {index}"},
            }
            command, given = [rig.program(program), "hook", "claude"], json.dumps(event).encode()
            start = time.perf_counter()
            answer = subprocess.check_output(command, input=given, env=rig.env)
            times.append(time.perf_counter() - start)
            assert (b"deny" in answer) == ("dev" in line), answer
        return statistics.median(times)

    rig.mw("run", "--wait", "true")
    ordinary, denied = median("cd src && cargo test 2>&1 | tail -n"), median("npm run dev --port")
    ours = f"an ordinary line {ms(ordinary)}, a denied one {ms(denied)}"
    name = "The hook on another agent's shell, with a daemon to ask"
    floor = median("ls", program="true")
    yield Row(name, ours, f"`true` {ms(floor)}", "≤ 5 ms", max(ordinary, denied) <= 0.005)
