"""An MCP server on the official Python SDK: `official.py stdio`, or `official.py PORT`."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("official")
calls = []


@server.tool()
def echo(text: str) -> str:
    """Says a text back, with the number of this call."""
    calls.append(text)
    return f"{len(calls)}: {text}"


@server.tool()
def whoami(context: Context) -> str:
    """Says what the server was given."""
    return (context.headers or {}).get("authorization") or os.environ["WHO"]


@server.tool()
def picture() -> Image:
    """Shows dot.png."""
    return Image(path="dot.png")


@server.tool()
def fail() -> str:
    """Fails."""
    raise ValueError("no such luck")


@server.tool()
async def linger() -> str:
    """Never answers, and notes that it was called and cancelled."""
    Path("called").touch()
    try:
        await anyio.sleep_forever()
    finally:
        Path("cancelled").touch()


if sys.argv[1] == "stdio":
    server.run("stdio")
else:
    server.run("streamable-http", port=int(sys.argv[1]))
