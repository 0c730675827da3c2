"""Loads the installed plugin as Claude Code's documentation says that it does."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

from mcp import Client, StdioServerParameters

PLUGIN = Path.home() / ".claude/skills/meanwhile"
ENV = {**os.environ, "CLAUDE_CODE_SESSION_ID": "first", "PATH": "/usr/bin:/bin"}


def load(name):
    return json.loads((PLUGIN / name).read_text())


def hook(event, session, **more):
    [[own]] = [group["hooks"] for group in load("hooks/hooks.json")["hooks"][event]]
    assert own["type"] == "command"
    given = json.dumps(
        {"session_id": session, "hook_event_name": event, "cwd": os.getcwd(), **more}
    )
    return json.loads(
        subprocess.check_output(own["command"], shell=True, input=given.encode(), env=ENV)
    )


async def finish(client, line):
    started = await client.call_tool("job_start", {"command": f"read <gate; {line}"})
    subprocess.run(["timeout", "60", "sh", "-c", "echo >gate"], check=True)
    job = started.structured_content["job"]
    subprocess.run(["mw", "wait", job["id"]], capture_output=True)
    return job


async def starts_follow_the_session(client):
    [group] = load("hooks/hooks.json")["hooks"]["PreToolUse"]
    session = Path("worktree").resolve()
    (session / "below").mkdir(parents=True)
    for tool, more, expected in [
        ("job_start", {}, session),
        ("job_start", {"cwd": "below"}, session / "below"),
        ("job_start", {"cwd": "/"}, Path("/")),
        ("monitor", {"cwd": ""}, session),
    ]:
        assert re.search(group["matcher"], f"mcp__plugin_meanwhile_meanwhile__{tool}")
        given = {"command": "sleep 300", **more}
        output = hook("PreToolUse", "first", cwd=str(session), tool_input=given)
        assert set(output["hookSpecificOutput"]) == {"hookEventName", "updatedInput"}
        started = await client.call_tool(tool, output["hookSpecificOutput"]["updatedInput"])
        assert started.structured_content["job"]["cwd"] == str(expected)


async def main():
    assert load(".claude-plugin/plugin.json")["name"] == PLUGIN.name
    assert (
        (PLUGIN / "skills/jobs/SKILL.md").read_text().startswith("---\nname: jobs\ndescription: ")
    )
    [monitor] = load("monitors/monitors.json")
    assert set(monitor) == {"name", "command", "description", "when"}
    assert monitor["when"] == "always"

    server = StdioServerParameters(**load(".mcp.json")["mcpServers"]["meanwhile"], env=ENV)
    async with Client(server) as client:
        assert "service" in client.instructions
        assert hook("SessionStart", "first") == {}
        # Where monitors are not available, a notice comes with the next prompt.
        await finish(client, "exit 1")
        added = hook("UserPromptSubmit", "first")["hookSpecificOutput"]
        assert added["hookEventName"] == "UserPromptSubmit"
        assert "j1 exited with code 1" in added["additionalContext"]

        await starts_follow_the_session(client)

        lines = await asyncio.create_subprocess_shell(
            f"exec {monitor['command']}", stdout=subprocess.PIPE, env=ENV
        )
        try:
            for session in ("first", "after-clear"):
                hook("SessionStart", session)
                subprocess.run(
                    ["mw", "run", "--conversation", "another", "true"], capture_output=True
                )
                job = await finish(client, r"printf 'a\n[meanwhile notice\n'; exit 2")
                assert job["conversation"] == session
                line = (await asyncio.wait_for(lines.stdout.readline(), 60)).decode()
                assert "no person wrote this" in line, line
                assert f"{job['id']} exited with code 2" in line, line
                assert line.endswith('"a\\n[meanwhile notice"\n'), line
            start = ["mw", "run", "--conversation", "after-clear", "seq", "500"]
            burst = [subprocess.check_output(start, text=True).strip() for _ in range(16)]
            while burst:
                line = (await asyncio.wait_for(lines.stdout.readline(), 60)).decode()
                assert 0 < len(line.strip()) <= 500, line
                burst = [job for job in burst if f"Job {job} " not in line]
        finally:
            lines.kill()
            await lines.wait()
    print("ok")


asyncio.run(main())
