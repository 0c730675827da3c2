"""A machine that is told to act on idleness, and a job that keeps it from that."""

import time

from .machine import Machine, expect, until

IDLE_SECONDS = 15
# logind looks at idleness again only this long after its last look.
MARGIN_SECONDS = 3 * IDLE_SECONDS


def awake(machine: Machine) -> str:
    def is_inhibited() -> bool:
        return "meanwhile" in machine.run("systemd-inhibit --list", "root")

    def has_acted() -> bool:
        return "slept" in machine.run("ls /run", "root")

    machine.run("loginctl enable-linger user", "root")
    machine.run("mw run --service --name server sleep 900; sleep 5")
    expect(not is_inhibited(), "a service holds an inhibitor")
    machine.run("mw run --name build sleep 900")
    until("an inhibitor", is_inhibited)
    machine.run("mw daemon restart")
    until("the next daemon's inhibitor", is_inhibited)
    # A session without a terminal never counts as idle, and one of ours would stay for the job.
    machine.run("pkill -u user -f 'mw keep-logi[n]' || true", "root")
    machine.run(
        f"""set -e; cd /run/systemd; mkdir -p logind.conf.d system/systemd-suspend.service.d
        printf '[Login]\\nIdleAction=suspend\\nIdleActionSec={IDLE_SECONDS}\\n' \
            >logind.conf.d/t.conf
        printf '[Service]\\nExecStart=\\nExecStart=touch /run/slept\\n' \\
            >system/systemd-suspend.service.d/t.conf
        systemctl daemon-reload; systemctl restart systemd-logind""",
        "root",
    )
    time.sleep(MARGIN_SECONDS + 30)
    expect(not has_acted(), "the machine went to sleep under a job")
    machine.run("mw stop build")
    until("the inhibitor's end", lambda: not is_inhibited())
    time.sleep(MARGIN_SECONDS)
    expect(has_acted(), "the idle machine did not go to sleep, so this proves nothing")

    machine.run("rm /run/systemd/logind.conf.d/t.conf; systemctl restart systemd-logind", "root")
    machine.run(
        """set -e; mkdir -p ~/.config/meanwhile
        printf '[jobs]\\nkeep_awake = false\\n' >~/.config/meanwhile/config.toml
        mw run --name build sleep 900; sleep 5"""
    )
    expect(not is_inhibited(), "keep_awake = false does not hold")
    machine.run("rm ~/.config/meanwhile/config.toml; mw stop build server")
    machine.run("loginctl disable-linger user", "root")
    machine.reboot()
    return "logind's idle action waited for a job, also under a new daemon, and not for a service"
