"""The parts of the manual that each run from a new home: a whole tutorial, or one recipe."""

from dataclasses import dataclass
from pathlib import Path

from .pages import Block, read_blocks

TUTORIALS = ("tutorial-your-agent", "tutorial-our-agent")


@dataclass(frozen=True)
class Part:
    name: str
    page: Path
    blocks: list[Block]


def read_parts(docs: Path) -> dict[str, Part]:
    parts = [
        Part(name, docs / f"{name}.md", read_blocks(docs / f"{name}.md")) for name in TUTORIALS
    ]
    page = docs / "recipes.md"
    blocks = read_blocks(page)
    for section in dict.fromkeys(block.section for block in blocks if block.section):
        # What comes before the first recipe prepares each of them.
        own = [block for block in blocks if block.section in ("", section)]
        parts.append(Part(section, page, own))
    return {part.name: part for part in parts}
