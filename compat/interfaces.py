"""Asks both versions what they offer, and checks that the new one offers all that the old did."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from check.finding import Finding

from . import facts
from .home import Home, deadline, get
from .mcp import Mcp

# Commands whose exit codes and JSON are compared, in order. From `show nope` on, they fail.
# Short jobs have --wait, since without it they may or may not have ended when `run` prints them.
SESSION = """
run --wait --name ok -c 'echo fine'; wait ok; run --wait --name bad -c 'exit 7'; wait ok bad
run --wait -c 'kill -9 $$'; run --wait --limit 0.1 -- sleep 600
run --name web --service --ready-port 8000 -- python3 -u -m http.server -b 127.0.0.1 8000
wait web --line Serving; show web; show bad; jobs; jobs --all; logs web; logs ok --since 2
watch web GET; wait web --timeout 0.1; restart web; wait web --line Serving; daemon stop; stop web
wait web; notices --peek; notices; history; history --verbose; search hello; diff; undo; redo; mode
status; paths; config; project list; clean; show nope; logs nope; wait nope; stop nope; restart nope
run -- /missing; run --wait -- /missing; run --cwd /missing -- true; run --ready-line x -- true
run --limit soon -- true; run; wait; nonsense; jobs --nonsense
"""


def commands(home: Home, command: str = "") -> Iterator[str]:
    text, name = home.mw(f"{command} --help"), f"mw{command}"
    yield name
    # A line that is indented further continues a description.
    entries = re.findall(r"^ {2,6}([-<\[].*?)(?:  (.*))?$", re.sub(r"\n+ {8,}", "  ", text), re.M)
    position = 0
    for syntax, description in entries:
        if not (flags := re.findall(r"(?:^| )(--?\w[\w-]*)", syntax)):
            position += 1
        for argument in flags or [f"argument {position}"]:
            yield f"{name}.{argument}" + (" VALUE" if flags and "<" in syntax else "")
            if syntax.startswith("<"):
                yield f"{name}.{argument}{facts.REQUIRED}"
            for values in re.findall(r"\[possible values: (.*?)\]", description):
                yield from (f"{name}.{argument} can be {value}" for value in values.split(", "))
    # Commands are listed under one heading, or in groups.
    sections = re.findall(r"^(?!Options|Arguments|Example)[A-Z][^\n]*:\n((?:  .*\n?)+)", text, re.M)
    listing = "".join(sections) if "<COMMAND>" in text else ""
    for subcommand in re.findall(r"^  (?!help )(\S+)", listing, re.M):
        yield from commands(home, f"{command} {subcommand}")


def settings(home: Home) -> Iterator[str]:
    schema = json.loads(home.mw("config --schema"))
    yield from facts.of_schema("config", schema, schema)


def tools(home: Home) -> Iterator[str]:
    server = Mcp(home, "mw", "mcp")
    for tool in server.request("tools/list")["tools"]:
        yield from facts.of_schema(tool["name"], tool["inputSchema"], tool["inputSchema"])
        if result := tool.get("outputSchema"):
            yield from facts.of_schema(f"{tool['name']} result", result, result, is_input=False)
    server.close()


def routes(home: Home) -> Iterator[str]:
    web = home.json("web --no-open")
    document = json.loads(get(f"{web['url']}api/openapi.json", web["token"]))
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            for parameter in operation.get("parameters", []):
                name = f"{route}.{parameter['name']}"
                yield from facts.of_schema(name, parameter["schema"], document)
                if parameter.get("required"):
                    yield name + facts.REQUIRED
            for status, response in operation["responses"].items():
                for media, body in response.get("content", {}).items():
                    name = f"{route} {status} {media}"
                    yield from facts.of_schema(name, body["schema"], document, is_input=False)


def session(home: Home) -> Iterator[str]:
    home.turn("hello", ("shell", {"command": "echo hello >file"}))
    for step, line in enumerate(re.split(r"; |\n", SESSION.strip()), start=1):
        code, stdout, _ = home.attempt(f"--json {line}")
        name = f"step {step}, `mw {line}`"
        yield f"{name} exits with {code}"
        for output in stdout.splitlines():
            yield from facts.of_value(f"{name}: ", json.loads(output))


def check(old: Path, new: Path) -> Iterator[Finding]:
    homes = Home(old), Home(new)
    for interface in (commands, settings, tools, routes, session):
        with deadline():
            before, after = (set(interface(home)) for home in homes)
        assert len(before) > 1, f"found no {interface.__name__} in the old programs"
        fault = "".join(f"\n  {line}" for line in facts.breaks(before, after))
        yield Finding(f"{interface.__name__}: {len(before)} facts still hold", fault or None)
    for home in homes:
        home.mw("daemon stop --force")
