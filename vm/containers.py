"""Jobs that run containers, with rootless podman and with Docker's daemon."""

import json
import re
import shlex
from collections.abc import Iterator
from itertools import chain

from .machine import Machine, expect, until

# A container is known by the word that its program is given. `stubborn` ignores SIGTERM.
# In each of these lines, ENGINE stands for podman or docker.
SET_UP = r"""set -e; mkdir -p root/{bin,www}
cp /bin/busybox root/bin; for name in httpd sh sleep; do ln -s busybox root/bin/$name; done
script() { printf '#!/bin/sh\n%s\nexit\n' "$2" | install /dev/stdin $1; }
script root/bin/stubborn 'trap "" TERM; sleep 9999'
script root/bin/polite 'trap exit TERM; sleep 9999 & wait'
echo hello >root/www/index.html
tar -c -C root . | ENGINE import --change 'ENV PATH=/bin' - localhost/tiny
script script 'ENGINE run --rm localhost/tiny stubborn script'
script script_detached 'ENGINE run -d localhost/tiny stubborn script_detached; sleep 999'
printf 'serve:\n\tENGINE run --name made localhost/tiny stubborn make\n' >Makefile
for name in compose compose_detached; do
    mkdir $name
    echo "services: {one: {image: localhost/tiny, command: stubborn $name}}" >$name/compose.yaml
done"""
JOBS = {
    "polite": "ENGINE run --rm localhost/tiny polite polite",
    "unnamed": "ENGINE run --rm localhost/tiny stubborn unnamed",
    "script": "./script",
    "make": "make",
    "compose": "cd compose && ENGINE-compose up",
    "detached": "ENGINE run -d localhost/tiny stubborn detached; sleep 999",
    "script_detached": "./script_detached",
    "compose_detached": "cd compose_detached && ENGINE-compose up -d; sleep 999",
}
# The limits that the manual states: a stop leaves these jobs' containers. Is it able to say so?
LEFT_AND_TOLD = {("docker", "script"): True, ("docker", "script_detached"): False}
LIMITED_JOBS = ("unnamed", "make", "compose")
LIMIT_SECONDS = 120
WARNING = "may be left"
PROCESSES = "ps -e -o args="
CONTAINERS = "ENGINE ps --no-trunc --format '{{.Command}}'"


def words(listing: str) -> set[str]:
    """The words of the containers in the output of PROCESSES or CONTAINERS."""
    pattern = r'^(?:/bin/sh /bin/|")?(?:stubborn|polite) (\w+)"?$'
    return set(re.findall(pattern, listing, re.MULTILINE))


class Engine:
    """A container engine, with a directory of its name that holds the files of SET_UP."""

    def __init__(self, machine: Machine, name: str) -> None:
        self.machine, self.name = machine, name
        machine.run(f"mkdir {name}")
        self.run(SET_UP)

    def run(self, line: str) -> str:
        return self.machine.run(f"cd {self.name} && {{ {line}\n}}".replace("ENGINE", self.name))

    def running(self) -> set[str]:
        return words(self.run(PROCESSES))

    def remove_all(self) -> None:
        # Either command fails for a container that is going by itself.
        self.run("ENGINE kill $(ENGINE ps -q); ENGINE rm --force $(ENGINE ps -aq); true")
        until("the containers' removal", lambda: not self.run("ENGINE ps -aq"))
        if self.name == "podman":
            # This ends the one process that podman keeps for all of a user's containers.
            self.run("podman system migrate")

    def start_outside(self, word: str) -> None:
        """Starts a container that is no job's."""
        self.run(f"ENGINE run -d --name {word} localhost/tiny stubborn {word}")
        until(f"the container {word}", lambda: word in self.running())

    def start_job(self, name: str, line: str, options: str = "") -> None:
        self.run(f"mw run --name {name} {options} -c {shlex.quote(line)}")
        until(f"the container of {name}", lambda: name in self.running())

    def start_jobs(self, names: tuple[str, ...], options: str = "") -> None:
        """Starts jobs and a bystander. Podman's shared process is a child of the first job."""
        self.remove_all()
        for name in names:
            self.start_job(name, JOBS[name], options)
            if name == names[0]:
                self.start_outside("bystander")

    def faults(self, when: str, processes: str, wanted: set[str]) -> Iterator[str]:
        """The kernel's processes, and the engine, must show only the wanted containers."""
        for witness, listing in (("ps", processes), (self.name, self.run(CONTAINERS))):
            if (found := words(listing)) != wanted:
                yield f"{when}, {witness} shows {sorted(found)}, not {sorted(wanted)}"

    def stop(self, arguments: str) -> tuple[str, str]:
        """Stops a job. Returns its notes, and the processes right afterwards."""
        result, processes = self.run(f"mw --json stop {arguments} && {PROCESSES}").split("\n", 1)
        return "\n".join(json.loads(result)[0]["notes"]), processes

    def expect_usable(self) -> None:
        line = "ENGINE exec bystander sh -c 'echo old'"
        printed = self.run(f"{line} && ENGINE run --rm localhost/tiny sh -c 'echo new'")
        expect(printed == "old\nnew\n", f"{self.name} is no longer usable: {printed}")


def stop_each(engine: Engine, options: str) -> Iterator[str]:
    engine.start_jobs(tuple(JOBS))
    for name in JOBS:
        is_told = LEFT_AND_TOLD.get((engine.name, name))
        wanted = engine.running() - ({name} if is_told is None else set())
        notes, processes = engine.stop(options + name)
        when = f"after `mw stop {options}{name}`"
        yield from engine.faults(when, processes, wanted)
        if (WARNING in notes) != bool(is_told):
            yield f"{when}, the notes are {notes!r}"
    engine.expect_usable()


def use_stop_commands(engine: Engine) -> Iterator[str]:
    """Each job only follows a container's log, so nothing but a stop command can end that."""
    engine.remove_all()
    engine.start_outside("followed")
    for stop_command, is_left, is_told in (
        ("true", True, False),
        ("ENGINE kill misspelt", True, True),
        ("ENGINE kill followed && ENGINE wait followed", False, False),
    ):
        engine.run(f"mw run --name logs --stop-command '{stop_command}' ENGINE logs -f followed")
        notes, processes = engine.stop("logs")
        when = f"after the stop command `{stop_command}`"
        yield from engine.faults(when, processes, {"followed"} if is_left else set())
        if ("may still run" in notes) != is_told:
            yield f"{when}, the notes are {notes!r}"


def end_by_itself(engine: Engine) -> Iterator[str]:
    """A job that nobody stops warns of a container exactly when that still runs."""
    for name, line in (
        ("finished", "ENGINE run --rm localhost/tiny sh -c :"),
        ("left", "ENGINE run -d localhost/tiny stubborn left"),
    ):
        job = json.loads(engine.run(f"mw --json run --wait --name {name} -c '{line}'"))
        is_left = name in words(engine.run(CONTAINERS))
        if is_left != (name in engine.running()):
            yield f"after `{line}`, ps and {engine.name} disagree"
        if is_left != (WARNING in engine.run(f"mw show {job['id']}")):
            yield f"after `{line}`, its container {'runs' if is_left else 'is gone'}: {job}"


def pass_the_limit(engine: Engine) -> Iterator[str]:
    """The jobs reach their time limit while there is no daemon."""
    machine = engine.machine
    engine.start_jobs(LIMITED_JOBS, f"--limit {LIMIT_SECONDS}")
    machine.run(f"kill -9 {machine.json('mw --json status')['pid']}")
    expect(engine.running() > set(LIMITED_JOBS), "a limit passed before the daemon was killed")
    # A sandbox's namespace process has the keepers' name.
    keepers = "pgrep -a -u user -x mw-keeper | grep -v -e --hold"
    until("the time limits", lambda: not machine.holds(keepers))
    expect(not machine.holds("pgrep -u user -x mwd"), "a daemon has started")
    yield from engine.faults("after the time limits", engine.run(PROCESSES), {"bystander"})
    for name in LIMITED_JOBS:
        job = machine.json(f"cd {engine.name} && mw --json show {name}")
        expect(job["stopped_by"] == "time_limit", f"wrong state: {job}")
    engine.expect_usable()


def publish_a_port(engine: Engine) -> None:
    machine = engine.machine
    line = f"{engine.name} run --rm -p $PORT:80 localhost/tiny httpd -f -h /www"
    job = machine.json(f"mw --json run --service --port auto --timeout 4m -c '{line}'")
    expect(job["ready"], f"it is not ready: {job}")
    fetch = f"curl --fail --silent http://127.0.0.1:{job['port']}/"
    # The engine listens before the container's program does.
    until("the container's page", lambda: machine.holds(f"{fetch} | grep -x hello"))
    machine.run(f"mw stop {job['id']}")
    expect(not machine.holds("pgrep -x httpd"), "the server's container still runs")


def try_engine(engine: Engine) -> str:
    """A fault is printed at once, and the rest goes on, since one try takes many minutes."""
    count = 0
    for fault in chain(
        stop_each(engine, ""),
        stop_each(engine, "--now "),
        use_stop_commands(engine),
        end_by_itself(engine),
        pass_the_limit(engine),
    ):
        count += 1
        print(f"fault with {engine.name}: {fault}")
    publish_a_port(engine)
    engine.remove_all()
    expect(not count, f"{count} faults, printed above")
    ended = sum((engine.name, name) not in LEFT_AND_TOLD for name in JOBS)
    return f"a stop ends the containers of {ended} of {len(JOBS)} kinds of job, and no others"


def podman(machine: Machine) -> str:
    # Without lingering, the user's containers would end soon after each login.
    machine.run("loginctl enable-linger user", "root")
    seen = try_engine(Engine(machine, "podman"))
    machine.run("loginctl disable-linger user", "root")
    return seen


def docker(machine: Machine) -> str:
    machine.run("systemctl start docker", "root")
    seen = try_engine(Engine(machine, "docker"))
    machine.run("systemctl stop docker.socket docker containerd", "root")
    return seen
