"""The pages of the manual, and the code blocks on them."""

import re
from dataclasses import dataclass

from tests.support import ROOT

DOCS = ROOT / "docs"
README = ROOT / "README.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]

_BLOCK = re.compile(
    r"(?:^<!-- (?P<mark>[a-z ]+?)(?:: (?P<detail>[^\n]+))? -->\n)?"
    r'^```(?P<language>\w+)(?: title="(?P<title>[^"]+)")?\n(?P<code>.*?)^```\n'
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    title: str | None
    """The name of the file that the reader is to save it as."""
    output: str | None
    """The `text` block right after it."""
    mark: str | None
    detail: str | None
    """From a comment `<!-- mark: detail -->` on the line before it."""


def page(name):
    return (DOCS / f"{name}.md").read_text()


def blocks(text, language=None):
    assert "```" not in _BLOCK.sub("", text), "a block that is indented or has no language would go untested"
    found = [Block(**match.groupdict()) for match in _BLOCK.finditer(text)]
    return [block for block in found if language in (None, block.language)]
