"""What users have under way at an upgrade. The upgrade happens at each scenario's `yield`."""

import json
import subprocess
from collections.abc import Iterator

from .home import Home, get
from .mcp import Mcp


def start(home: Home, name: str, options: str) -> None:
    """Starts a job in a conversation of the same name."""
    home.mw(f"--conversation {name} run --name {name} {options}")


def expect_notices(home: Home, key: str, *texts: str) -> None:
    """Takes the conversation's notices: exactly one for each text, in order."""
    lines = home.mw(f"--json --conversation {key} notices --wait 20").splitlines()
    notices = [json.loads(line)["text"] for line in lines]
    assert len(notices) == len(texts) and all(map(str.__contains__, notices, texts)), notices


def expect_job(home: Home, name: str, **fields: object) -> None:
    [job] = [job for job in home.json("jobs --all") if name in (job["name"], job["id"])]
    assert fields.items() <= job.items(), job


def running_job(home: Home) -> Iterator[None]:
    start(home, "build", f"--ready-line before -c 'echo before; {home.gate('build')}; echo after'")
    pid = home.json("show build")["pid"]
    yield
    expect_job(home, "build", state="running", pid=pid)
    home.open_gate("build")
    home.mw("wait build")
    assert home.mw("logs build").split() == ["before", "after"]
    expect_notices(home, "build", "exited with code 0")


def watched_service(home: Home) -> Iterator[None]:
    line = f"{home.gate('watcher')}; echo compiled; sleep 600"
    start(home, "watcher", f"--service --watch compiled -c '{line}'")
    yield
    home.open_gate("watcher")
    expect_notices(home, "watcher", "| compiled")
    home.mw("stop watcher")
    expect_job(home, "watcher", state="stopped", stopped_by="user")
    expect_notices(home, "watcher", "stopped")


def names_in_a_worktree(home: Home) -> Iterator[None]:
    tree = home.dir / "tree"
    (tree / "src").mkdir(parents=True)
    subprocess.run(["git", "init", "--quiet", tree], check=True)
    service = f"--service --name api --cwd {tree / 'src'} -c 'sleep 600'"
    running = home.json(f"--conversation api run {service}")["id"]
    ended = home.json(f"run --wait --name lint --cwd {tree} true")["id"]
    yield
    for name, job in (("api", running), ("lint", ended)):
        expect_job(home, name, id=job, workspace=str(tree))
        assert home.json(f"show {name}")["id"] == job
    assert home.json(f"--conversation joiner run {service}")["id"] == running
    home.mw("--conversation joiner stop api")
    expect_notices(home, "api", '"joiner", asked for that')


def job_that_waits_for_input(home: Home) -> Iterator[None]:
    start(home, "asker", "--tty -c 'read -p Name? name; echo hello $name'")
    home.mw("--conversation asker notices --peek --wait 20")
    yield
    expect_job(home, "asker", waiting_for_input=True)
    expect_notices(home, "asker", "| Name?")
    home.mw("send asker Ada")
    home.mw("wait asker")
    expect_notices(home, "asker", "| hello Ada")


def sandboxed_service(home: Home) -> Iterator[None]:
    server = "python3 -m http.server -b 127.0.0.1 8001"
    start(home, "boxed", f"--sandbox --service --ready-port 8001 -- {server}")
    yield
    home.mw("wait boxed --port 8001")
    assert b"Directory listing" in get("http://127.0.0.1:8001/")
    expect_job(home, "boxed", sandboxed=True, state="running")
    # A new sandbox joins the network that the old holder keeps.
    home.mw("--conversation boxed run --sandbox --wait -c ': </dev/tcp/127.0.0.1/8001'")
    home.mw("stop boxed")
    expect_notices(home, "boxed", "listens on port 8001", "stopped")


def pending_notices(home: Home) -> Iterator[None]:
    for code in (0, 7):
        start(home, "ended", f"-c 'echo result {code}; exit {code}'")
        home.mw("wait ended", code)
    job = home.json("show ended")
    yield
    assert job.items() <= home.json("show ended").items()
    expect_notices(home, "ended", "| result 0", "| result 7")
    home.mw("restart ended")
    home.mw("wait ended", 7)
    expect_notices(home, "ended", "| result 7")


def call_left_running(home: Home) -> Iterator[None]:
    (home.project / "slow.sh").write_text(f"{home.gate('slow')}; echo finished $((6 * 7))")
    call = {"command": "sh slow.sh", "timeout_seconds": 0.2}
    home.turn("--conversation slow --mode cautious go", ("shell", call))
    assert home.json("--conversation slow jobs") == [], "the call became a job"
    yield
    assert home.json("--conversation slow logs shell")["job"]["state"] == "running"
    home.open_gate("slow")
    wait = {"ids": ["shell"]}
    request = home.turn("--conversation slow again", ("job_wait", wait))
    assert request.count("| finished 42") == 1, request.body["messages"]
    assert not home.mw("--conversation slow notices"), "a notice repeats what the wait returned"


def moved_call(home: Home) -> Iterator[None]:
    # A key that came with a prompt is gone after a restart, so this wake needs the stored one.
    home.spawn("mw", "login", "anthropic").communicate("dummy\n")
    call = {"command": f"{home.gate('moved')}; echo moved $((6 * 7))", "timeout_seconds": 0.2}
    home.turn("--conversation moved --mode full go", ("shell", call))
    [job] = home.json("--conversation moved jobs")
    yield
    expect_job(home, job["id"], state="running", pid=job["pid"])
    home.open_gate("moved")
    wake = home.model.next()
    wake.finish()
    assert wake.count("[end of notice") == wake.count("| moved 42") == 1, wake.body["messages"]


def conversation(home: Home) -> Iterator[None]:
    job = {"command": f"{home.gate('talk')}; echo woke $N", "background": True}
    state = {"command": "export N=$((6 * 7)); echo set $N"}
    home.turn("--conversation talk --mode full first-prompt", ("shell", state), ("shell", job))
    history = home.mw("--json --conversation talk history --verbose")
    yield
    assert home.mw("--json --conversation talk history --verbose") == history
    assert "first-prompt" in home.mw("search first-prompt")
    call = {"command": "echo kept $N"}
    request = home.turn("--conversation talk --mode full second-prompt", ("shell", call))
    for text in ("first-prompt", "export N=", "| set 42", "second-prompt", "| kept 42"):
        assert request.count(text) == 1, f"{text}: {request.body['messages']}"
    home.open_gate("talk")
    wake = home.model.next()
    wake.finish()
    assert wake.count("[end of notice") == wake.count("| woke 42") == 1, wake.body["messages"]


def undo(home: Home) -> Iterator[None]:
    edited, created = home.project / "edited", home.project / "created"
    edited.write_text("mine")
    home.turn("--conversation undo go", ("shell", {"command": "echo new | tee edited created"}))
    yield
    home.mw("--conversation undo undo")
    assert edited.read_text() == "mine" and not created.exists()
    home.mw("--conversation undo redo")
    assert edited.read_text() == created.read_text() == "new\n"


def running_mcp_server(home: Home) -> Iterator[None]:
    server = Mcp(home, "mw", "mcp", "--conversation", "mcp")
    server.call("job_start", name="cat", command="cat", tty=True)
    yield
    assert "cat" in server.call("job_list")
    assert "| echoed" in server.call("job_input", id="cat", text="echoed")
    assert "| echoed" in server.call("job_output", id="cat", all=True)
    server.call("job_stop", id="cat")
    server.call("job_start", name="later", command="exit 7")
    assert "code 7" in server.call("job_wait", ids=["later"])
    server.close()


def web_page(home: Home) -> Iterator[None]:
    web = home.json("web --no-open")
    yield
    assert json.loads(get(f"{web['url']}api/jobs", web["token"]))["jobs"]
