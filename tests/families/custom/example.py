"""The worked example of docs/own-model.md."""

import re
from pathlib import Path

DOCS_PAGE = Path(__file__).parents[3] / "docs" / "own-model.md"


def write_example(directory):
    """Write the page's two files, and return the declaration's path."""
    blocks = re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", DOCS_PAGE.read_text(encoding="utf-8"), re.M | re.S)
    assert len(blocks) == 2
    directory.mkdir(exist_ok=True)
    for name, text in blocks:
        (directory / name).write_text(text, encoding="utf-8")
    return directory / "my-q-learning.toml"
