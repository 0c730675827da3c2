"""Checks that a job's end reaches its own session exactly once, whether that is idle or busy."""

import time
from collections.abc import Iterator

from .agents import Agent
from .finding import Finding
from .model import Model
from .notices import mentions
from .turn import Turn, end, is_pending


def check(agent: Agent, model: Model) -> Iterator[Finding]:
    bystander = agent.open()
    bystander.say()
    model.next().finish()

    agent.open().say()
    turn = Turn(agent, model)
    is_offered = turn.request.count("Run a bash command as a background job") > 0
    guidance = "with" if turn.request.count("A server or a watcher is a service") else "without"
    turn.start("j1")
    turn.finish()
    yield Finding(
        f"has the tools, {guidance} the server's instructions in its prompt",
        None if is_offered else "its first request does not describe them",
    )

    model.assert_idle()
    end("j1")
    turn = Turn(agent, model)
    assert mentions(turn.request, "n1") == 1, turn.request.ending()
    assert turn.request.count("Started j1"), "another session was woken"
    yield Finding("is woken from idle")

    turn.start("j2")
    end("j2")
    time.sleep(2)
    turn.finish()
    request = model.next()
    assert mentions(request, "n1") == mentions(request, "n2") == 1, request.ending()
    request.finish()
    model.assert_idle()
    yield Finding("gets a notice that arrives during a busy turn; each came exactly once")

    assert not is_pending("j2")
    bystander.say()
    request = model.next()
    assert mentions(request, "n1") == mentions(request, "n2") == 0, request.ending()
    yield Finding("has acknowledged both, and a second session in the directory heard neither")
