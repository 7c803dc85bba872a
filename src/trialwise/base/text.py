"""Text formatting for messages."""

import re
from collections.abc import Iterable


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first ``max_count`` items with commas, and append the count of the remainder."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def replace_control_characters(text: object) -> str:
    """Replace the characters that a terminal would interpret, except newlines."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text))
