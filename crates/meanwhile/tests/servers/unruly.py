"""An MCP server whose tools misbehave. It leaves a process in a session of its own."""

import json
import subprocess
import sys

TOOLS = ["fine", "hang", "die", "flood", "babble", "huge", "odd.name"]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(tool):
    if tool == "die":
        sys.exit("out of cheese")
    while tool == "flood":
        send(method="notifications/message", params={"level": "info", "data": "x"})
    if tool == "babble":
        print("a log line that is no JSON", flush=True)
    text = "line\n" * 1_000_000 if tool == "huge" else f"{tool} is done"
    return None if tool == "hang" else {"content": [{"type": "text", "text": text}]}


subprocess.Popen(["sleep", "300"], start_new_session=True)
for line in sys.stdin:
    request = json.loads(line)
    match request["method"]:
        case "initialize":
            info = {"name": "unruly", "version": "1"}
            version = request["params"]["protocolVersion"]
            result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list":
            result = {"tools": [{"name": name, "inputSchema": {}} for name in TOOLS]}
        case "tools/call":
            result = call(request["params"]["name"])
        case _:
            result = None
    if result:
        send(id=request["id"], result=result)
