"""Checks what a session hears after it has been cleared, closed, resumed and summarised."""

import time
from collections.abc import Iterator

from .agents import Agent
from .finding import Finding
from .model import Model
from .notices import mentions
from .turn import Turn, end, is_pending, mw

BRIEFING = "These jobs are under way here"


def check(agent: Agent, model: Model) -> Iterator[Finding]:
    window = agent.open()
    window.say()
    turn = Turn(agent, model)
    turn.start("j1")
    turn.start("j2")
    turn.finish()
    window.say(agent.clear)
    time.sleep(3)
    end("j1")
    # Our waker tries again once Codex should have unloaded the thread.
    if unseen := model.next_within(90 if agent.name == "codex" else 6):
        unseen.finish()
    if agent.keeps_sessions_going:
        yield Finding("a session in the background is woken", None if unseen else "it was not")
    else:
        fault = "it was" if unseen else None if is_pending("j1") else "its notice is gone"
        yield Finding("a cleared session is not woken", fault)

    window.say()
    turn = Turn(agent, model)
    is_told = turn.request.count(BRIEFING) == 1 and turn.request.count("gate-j2") == 1
    yield Finding("a new session is told what runs", None if is_told else turn.request.ending())

    turn.start("j3")
    turn.start("j4")
    turn.start("j5")
    end("j3")
    time.sleep(3)
    window.close()
    turn.finish()
    # An agent with a server of its own finishes the turn without its window.
    model.settle()
    window = agent.open(resume=True)
    heard = model.settle()
    if agent.name in ("claude", "codex", "pi"):
        end("j5")
        woken = model.settle(8)
        is_told = bool(woken and mentions(woken, "j5") == 1)
        yield Finding(
            "a resumed session is woken before a prompt", None if is_told else "it is not"
        )
    window.say()
    turn = Turn(agent, model)
    assert turn.request.count("Started j4"), "another session was resumed"
    count = mentions(turn.request, "j3")
    yield Finding(
        f"a notice outlasts a closed window ({'it wakes' if heard else 'it waits'} on resume)",
        None if count == 1 else f"it came {count} times",
    )
    if turn.request.count("To be woken for them"):
        turn.ours("job_list")
    turn.finish()
    model.assert_idle()
    end("j4")
    request = model.next_within(20)
    is_woken = request and mentions(request, "j4") == 1
    yield Finding("a resumed session is woken", None if is_woken else "it was not")
    if request:
        request.finish()

    mw("run", "--name", "started-last", "--", "sleep", "600")
    time.sleep(2)
    window.say(agent.summarise)
    model.settle()
    window.say()
    request = model.next()
    is_told = request.count("started-last") == 1
    fault = None if is_told else window.screen() + request.ending()
    yield Finding("a summarised session is told what runs", fault)
