"""Usage: python3 -m stack_check DIRECTORY [CHECK]..., on a directory that scripts/stack made."""

import sys
import time
import traceback
from pathlib import Path

from . import processes, scenarios
from .shop import Shop

CHECKS = {
    f"{prefix}{scenario.__name__}": (scenario, is_sandboxed)
    for scenario in (scenarios.terminal, scenarios.mcp, scenarios.removals, scenarios.crashes)
    for prefix, is_sandboxed in (("", False), ("sandboxed_", True))
}


def main(directory: str, *names: str) -> int:
    if unknown := set(names) - set(CHECKS):
        sys.exit(f"There is no check named {unknown.pop()}; choose among {', '.join(CHECKS)}.")
    # A check ends every process that it sees, so it must see only its own.
    if processes.running():
        sys.exit("Please run scripts/stack, which gives the checks a pid namespace of their own.")
    has_failed = False
    for name in names or CHECKS:
        scenario, is_sandboxed = CHECKS[name]
        start = time.monotonic()
        with Shop(Path(directory), is_sandboxed) as shop:
            try:
                for claim in scenario(shop):
                    print(f"ok {name} ({time.monotonic() - start:.0f} s): {claim}")
            except Exception:
                has_failed = True
                print(f"FAILED {name}: {traceback.format_exc()}{shop.report()}")
    return int(has_failed)


sys.exit(main(*sys.argv[1:]))
