"""Reads the code blocks of a page, and decides whether real output matches one.

The words after a block's opening fence say what the check does with it:

    console             Types each line that follows a prompt, and compares the whole screen.
    LANGUAGE file=NAME  Saves the block under that name, in the shell's directory.
    LANGUAGE step=NAME  Leaves it to the scenario, which sends it or compares something with it.

Any other code block fails the check.
"""

import re
from dataclasses import dataclass
from pathlib import Path

PROMPT = re.compile(r"^~\S* \$(?: |$)(.*)", re.MULTILINE)
FENCED = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
# Code that is indented, quoted or fenced with tildes would otherwise go unseen.
OTHER_CODE = re.compile(r"```|~~~|<pre|\n\n(?: {4}|\t)")

# What differs from run to run. Job ids do not, since each scenario has a new home.
VARYING = [
    (r"\b\d{4}-\d\d-\d\d\b", "DATE"),
    (r"\b\d\d:\d\d(:\d\d(\.\d+)?)?\b", "TIME"),
    (r"\b\d[\d.]*(ms|s|m|h)( ?\d+[sm])?\b", "DURATION"),
    (r"\b\d+ tokens in .*", "TOKENS"),
    (r"\b\d{5}\b", "PORT"),
    (r"\b([Pp]id) \d+", r"\1 PID"),
    (r"expected to use .* cores?", "expected to use PART OF THE MACHINE"),
    (r"\bmw \d+\.\d+\.\d+", "mw VERSION"),
    (r"[ \t]+", " "),
    (r" $", ""),
]


class Mismatch(Exception):
    """A page and the programs disagree, or the page has something that the check cannot run."""


@dataclass(frozen=True)
class Block:
    line: int
    # The second-level heading above it, or "" before the first.
    section: str
    info: str
    text: str

    def option(self, name: str) -> str | None:
        found = re.search(rf" {name}=(\S+)", self.info)
        return found[1] if found else None

    def commands(self) -> list[str]:
        return PROMPT.findall(self.text) if self.info == "console" else []


def read_blocks(page: Path) -> list[Block]:
    source = page.read_text()
    if OTHER_CODE.search(FENCED.sub("code", source)):
        raise Mismatch(f"{page}: a code block must have ``` at the start of a line")
    blocks, section, position = [], "", 0
    for found in FENCED.finditer(source):
        headings = re.findall(r"^## (.*)", source[position : found.start()], re.MULTILINE)
        section, position = headings[-1] if headings else section, found.end()
        block = Block(source.count("\n", 0, found.start()) + 1, section, found[1], found[2])
        if not (block.commands() or block.option("file") or block.option("step")):
            raise Mismatch(f"{page}:{block.line}: nothing runs this block; see {__name__}")
        blocks.append(block)
    return blocks


def rewrite(page: Path, texts: dict[int, str]) -> None:
    """Replaces the text of the blocks that begin at those lines."""
    source = page.read_text()

    def renew(found: re.Match[str]) -> str:
        line = source.count("\n", 0, found.start()) + 1
        return f"```{found[1]}\n{texts.get(line, found[2])}```"

    page.write_text(FENCED.sub(renew, source))


def normalise(text: str) -> list[str]:
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text.strip().splitlines()
