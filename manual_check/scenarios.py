"""What happens around each page's commands: answers, the model's replies and other machines."""

import shutil
from collections.abc import Callable
from pathlib import Path

from remote_check import slurm
from remote_check.rig import Far, eventually

from .host import Host
from .reader import Reader
from .stand_ins import GitHub, Model, PushService
from .terminal import PATIENCE_SECONDS


def your_agent(reader: Reader) -> None:
    (Path.home() / ".claude").mkdir()
    reader.run_through("mw run")
    reader.ask("wait", "first", "--line", "Working")
    with reader.running("mw wait"):
        reader.skip_sleeps()
    with reader.running("mw setup"):
        reader.answer("Go ahead?", "y")
        reader.answer("Allow those", "y")
        reader.answer("take turns", "y")
    host = Host(reader.terminal.directory())

    def make_call() -> None:
        result = host.call(reader.take("call").text)
        reader.compare(reader.take("result"), result)

    make_call()
    reader.skip_sleeps()
    reader.compare(reader.take("wake"), host.await_wake())
    make_call()
    reader.ask("wait", "web", "--line", "Serving")
    host.close()


def our_agent(reader: Reader) -> None:
    model = Model()
    with reader.running(", fix the build"):
        model.call("fix the build", "shell", command="make")
        reader.answer("Run this?", "y")
        model.call("No rule", "read_file", path="Makefile")
        change = {"old_string": "pages.txt", "new_string": "page.txt"}
        model.call("pages.txt", "edit_file", path="Makefile", **change)
        model.say("Makefile", "The Makefile asked for pages.txt, but the file is page.txt. Fixed.")
    with reader.running(", run the build"):
        model.call("background", "shell", command="make", background=True, name="build")
        reader.answer("Start this as a job?", "y")
        model.say("j1", "The build runs as j1. Its end will wake me.")
    reader.skip_sleeps()
    model.say("exited with code 0", "The build passed, and wrote index.html.")
    history = ("--conversation", reader.mw("show", "j1")["conversation"], "history")

    def ended_turns() -> int:
        return sum(entry["type"] == "end" for entry in reader.mw(*history))

    eventually("the wake turn's end", lambda: ended_turns() == 3, PATIENCE_SECONDS)


def five_agents(reader: Reader) -> None:
    with reader.running("mw wait"):
        reader.skip_sleeps()
    reader.await_sleeps(4)
    with reader.running("mw wait"):
        reader.skip_sleeps(4)


def wait_for_ci(reader: Reader) -> None:
    github = GitHub(reader.directory)
    reader.run_through("mw run")
    github.report("pending", status=8)
    eventually("the retry", lambda: reader.mw("show", "ci")["state"] == "queued", PATIENCE_SECONDS)
    reader.run_through("mw start")
    github.report("pass", status=0)


def phone(reader: Reader) -> None:
    service = PushService(reader.directory)
    reader.compare(reader.take("phone"), service.next_message())
    reader.run_through("mw run")
    reader.skip_sleeps()
    reader.compare(reader.take("phone"), service.next_message())


def bigger_machine(reader: Reader) -> None:
    far = Far(reader.directory)
    # ssh finds its settings by the user's entry in /etc/passwd, and not by HOME.
    (Path.home() / ".ssh").mkdir()
    shutil.copy(far.ssh_config, Path.home() / ".ssh/config")
    with reader.running("mw hosts add"):
        reader.answer("[y/N]", "y")


def cluster(reader: Reader) -> None:
    slurm.cluster(reader.directory, Path.home() / ".cargo/bin")


# By the page's name, or the recipe's heading. What a scenario leaves of its page is simply run.
SCENARIOS: dict[str, Callable[[Reader], None]] = {
    "tutorial-your-agent": your_agent,
    "tutorial-our-agent": our_agent,
    "Five agents on one laptop": five_agents,
    "Wait for CI": wait_for_ci,
    "A notification on your phone": phone,
    "A bigger machine": bigger_machine,
    "A Slurm cluster": cluster,
}
