"""The model's reply, as the event stream of each provider's API."""

import json
import uuid
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    id: str
    tool: str
    arguments: Json


def messages(call: Call | None) -> list[Json]:
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "ok"}
    if call:
        block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {
            "type": "message_start",
            "message": {**message, "model": "scripted", "content": [], "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def gemini(call: Call | None) -> list[Json]:
    part = {"functionCall": {"name": call.tool, "args": call.arguments}} if call else {"text": "ok"}
    content = {"role": "model", "parts": [part]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def responses(call: Call | None) -> list[Json]:
    item: Json = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "ok"}],
    }
    if call:
        item = {
            "type": "function_call",
            "namespace": None if call.tool == "exec_command" else "mcp__meanwhile",
            "call_id": call.id,
            "name": call.tool,
            "arguments": json.dumps(call.arguments),
        }
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{uuid.uuid4().hex}"}},
    ]


def chat_completions(call: Call | None) -> list[Json]:
    # opencode 2 takes only a summary that has this heading.
    delta: Json = {"content": "## Objective\n- ok"}
    if call:
        function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
        delta = {
            "tool_calls": [{"index": 0, "id": call.id, "type": "function", "function": function}]
        }
    reason = "tool_calls" if call else "stop"
    return [
        {"choices": [{"index": 0, "delta": delta}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
    ]


def stream(path: str, call: Call | None) -> str:
    """The reply to a request for `path`. It makes `call`, or with none, ends the turn."""
    if path.startswith("/v1/messages"):
        return "".join(
            f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in messages(call)
        )
    if "GenerateContent" in path:
        events = gemini(call)
    elif path.endswith("/responses"):
        events = responses(call)
    else:
        events = chat_completions(call)
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)
