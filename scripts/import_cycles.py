"""Fails if two top-level modules of a crate use each other, directly or through others."""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path


def code_of(file: Path) -> str:
    """A file's code, without its comments and its tests."""
    return re.sub(
        r"//.*", "", re.split(r"#\[cfg\(test\)\]\n\S*\s*mod tests \{", file.read_text())[0]
    )


def names_after(prefix: str, code: str) -> set[str]:
    """The first names of the paths that begin with `prefix::`."""
    names = set()
    for one, group in re.findall(prefix + r"::(?:(\w+)|\{([^;]*)\};)", code):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{[^}]*\}", "", group)) or [one])
    return names


def uses(source: Path) -> dict[str, set[str]]:
    """Which modules each top-level module uses. What `lib.rs` defines itself counts as `lib`."""
    graph: dict[str, set[str]] = {}
    root = code_of(source / "lib.rs")
    modules = set(re.findall(r"mod (\w+);", root))
    home = {name: module for module in modules for name in names_after(rf"\b{module}", root)}
    home |= {module: module for module in modules}
    for file in source.rglob("*.rs"):
        module, *below = file.relative_to(source).with_suffix("").parts
        if module in modules and "tests" not in (module, *below):
            code = code_of(file)
            names = names_after(r"\bcrate" if below else r"\b(?:crate|super)", code)
            graph.setdefault(module, set()).update(
                {home.get(name, "lib") for name in names} - {module}
            )
    return graph | {"lib": names_after(r"(?<!pub )use crate", root) & modules}


def main() -> int:
    status = 0
    for root in sorted(Path("crates").glob("*/src/lib.rs")):
        try:
            TopologicalSorter(uses(root.parent)).prepare()
        except CycleError as cycle:
            print(f"{root.parent}: {' uses '.join(reversed(cycle.args[1]))}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
