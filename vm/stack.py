"""The example stack, in two git worktrees, over reboots."""

import json
import subprocess
from pathlib import Path

from .machine import Machine, expect, until

EXAMPLE = Path(__file__).parent.parent / "examples/shop"
WORKTREES = ("shop", "shop-sale")
SERVICES = ["api", "db", "web", "worker"]
# This takes the place of the example's `setup`, with the packages that the image has.
# An emulated machine is too slow for the usual time that a service has to become ready.
SET_UP = r"""set -e; mkdir shop; cd shop; tar -x
sed -i '/^\[services\./a timeout = "4m"' meanwhile.toml
git init; git add .; git -c user.name=Shopkeeper -c user.email=shop@localhost commit -m Open
git worktree add ../shop-sale
for worktree in ~/shop ~/shop-sale; do
    python3 -m venv --without-pip --system-site-packages $worktree/.venv
    cp -r /opt/web/node_modules $worktree/web
done"""


class Shop:
    """One worktree's stack. It remembers the ports that it had first, and the orders since."""

    def __init__(self, machine: Machine, worktree: str) -> None:
        self.machine, self.worktree = machine, worktree
        self.orders: list[str] = []
        self.mw("up")
        self.ports = json.loads(self.mw("env"))

    def mw(self, arguments: str) -> str:
        return self.machine.run(f"cd {self.worktree} && mw --json {arguments}")

    def services(self) -> dict[str, int | None]:
        """The port of each service that runs. All of them must be ready, and none run twice."""
        jobs = [job for job in json.loads(self.mw("jobs --here")) if job["state"] == "running"]
        services = {job["name"]: job["port"] for job in jobs if job["ready"]}
        expect(len(services) == len(jobs), f"in {self.worktree}, these run: {jobs}")
        return services

    def expect_open(self, when: str) -> None:
        """The stack has its first ports and its earlier orders, and packs a new order."""
        wanted = {name: self.ports.get(f"{name.upper()}_PORT") for name in SERVICES}
        services = self.services()
        expect(services == wanted, f"{when}, {self.worktree} has {services}, not {wanted}")
        self.orders.append(f"{self.worktree} {when}")
        curl = f"curl --fail --silent http://127.0.0.1:{wanted['web']}/api/orders"
        order = json.dumps({"item": self.orders[-1]}).encode()
        self.machine.run(f"{curl} --data @-", stdin=order)
        until("the worker", lambda: all(order["packed"] for order in self.machine.json(curl)))
        items = [order["item"] for order in self.machine.json(curl)]
        expect(items == self.orders, f"{when}, {self.worktree} has the orders {items}")


def stack_reboot(machine: Machine) -> str:
    archive = subprocess.check_output(["tar", "--create", "--directory", EXAMPLE, "."])
    machine.run(SET_UP, stdin=archive)
    shops = [Shop(machine, worktree) for worktree in WORKTREES]

    def expect_closed() -> None:
        expect(not any(shop.services() for shop in shops), "a service runs that nobody asked for")

    def expect_open(when: str) -> None:
        for shop in shops:
            shop.expect_open(when)

    expect_open("at first")
    machine.reboot()
    expect_closed()
    # In the first order, handing out the next free port would give the same ports too.
    for shop in reversed(shops):
        shop.mw("up")
    expect_open("after a reboot and `mw up`")

    machine.reboot()
    expect_closed()
    machine.run("mw restart --lost")
    expect_open("after a reboot and `mw restart --lost`")

    machine.run("sync")
    machine.cut_power()
    machine.boot()
    expect_closed()
    machine.run("mw restart --lost")
    expect_open("after a power cut and `mw restart --lost`")

    for shop in shops:
        shop.mw("down")
    return "two stacks kept their ports and orders over two reboots and a power cut"
