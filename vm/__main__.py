"""Usage: python3 -m vm IMAGE PACKAGE [SCENARIO]...

PACKAGE is a .deb, or a directory of built programs.
"""

import sys
import tempfile
from pathlib import Path

from .machine import FailedError, Machine
from .scenarios import SCENARIOS, install


def main(image: str, package: str, *names: str) -> None:
    known = {scenario.__name__: scenario for scenario in SCENARIOS}
    if unknown := set(names) - {"install", *known}:
        sys.exit(
            f"There is no scenario {', '.join(unknown)}. Choose from: install, {', '.join(known)}."
        )
    with tempfile.TemporaryDirectory(dir=image) as directory:
        machine, name = Machine(Path(image), Path(directory)), "install"
        try:
            machine.boot()
            print(f"ok install: {install(machine, Path(package))}")
            for name in filter(lambda name: name in names or not names, known):
                print(f"ok {name}: {known[name](machine)}")
        except FailedError as failure:
            sys.exit(f"FAILED {name}: {failure}")
        finally:
            machine.cut_power()


main(*sys.argv[1:])
