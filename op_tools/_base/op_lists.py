"""The lists of names and regular expressions that select a tool's ops."""

import re
import time
from typing import NamedTuple

from op_tools._base.ops import Op
from op_tools._base.parsers import items

# No op's name has a space in it, so one can only stand between names or around a `|`.
_SET_OR_SPACE = re.compile(r"(\[[^\[\]]*\])|\s+")
_IN_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
# As `linear`, `F.linear` or `aten::linear`.
_SHORT_NAME = re.compile(r"(?:F\.|nn\.functional\.|Tensor\.|aten::)?(\w+)")
# Only a repeated group, or many choices in a row, can make `re` backtrack for long.
_REPEATED_GROUP = re.compile(r"\)[*+{]")
_CHOICE = re.compile(r"[*+?{(]")
_FEW_CHOICES = 3
_LONGEST_MATCH_SECONDS = 0.05


class OpList(NamedTuple):
    patterns: tuple[re.Pattern[str], ...]

    def names(self, op: Op) -> bool:
        """Whether an item spells out this op, in any of the ways in which programs reach it."""
        return any(p.pattern == op.name or p.pattern in op.other_names for p in self.patterns)

    def matches(self, op: Op) -> bool:
        """Raises ValueError for an item that would take too long."""
        return self.names(op) or any(_covers(pattern, op.name) for pattern in self.patterns)

    def near_miss(self, op: Op) -> tuple[str, str] | None:
        """For an op that the list lacks: an item that seems to mean it, and why that misses."""
        names = {name.lower() for name in (op.name, *op.other_names)}
        words = {name.rpartition(".")[2] for name in names}
        for item in (pattern.pattern for pattern in self.patterns):
            if item.lower() in names or _covers_in_any_case(item, op.name):
                return item, "letter case counts"
            if (short := _SHORT_NAME.fullmatch(item)) and short[1] in words:
                return item, "an item must cover the whole name"
        return None


def _covers(pattern: re.Pattern[str], name: str) -> bool:
    if _is_slow(pattern, name):
        raise ValueError(
            f"{pattern.pattern!r} takes too long to match {name}. Repeat nothing that is itself "
            "repeated: write .*x for (.*)*x"
        )
    return bool(pattern.fullmatch(name))


def _covers_in_any_case(item: str, name: str) -> bool:
    pattern = re.compile(item, re.IGNORECASE)
    return not _is_slow(pattern, name) and bool(pattern.fullmatch(name))


def _is_slow(pattern: re.Pattern[str], name: str) -> bool:
    """`re` has no time limit, so this tries ever more of the name, and stops as the time grows."""
    text = pattern.pattern
    if len(_CHOICE.findall(text)) <= _FEW_CHOICES and not _REPEATED_GROUP.search(text):
        return False

    def takes_long(start_of_name: str) -> bool:
        started = time.thread_time()
        pattern.fullmatch(start_of_name)
        return time.thread_time() - started > _LONGEST_MATCH_SECONDS

    # Twice, since the garbage collector may have taken the time.
    return any(takes_long(name[:end]) and takes_long(name[:end]) for end in range(len(name)))


def op_list(text: str) -> OpList:
    patterns = []
    if listed := _IN_BRACKETS.fullmatch(text):  # As a regex, it would match one character.
        text = listed[1]
    text = "|".join(part.strip() for part in text.split("|"))
    for item in items(_SET_OR_SPACE.sub(lambda match: match[1] or ",", text)):
        try:
            patterns.append(re.compile(item, re.DOTALL))
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(
                f"{item!r} is not a regular expression ({error}). It takes op names or regular "
                "expressions with commas between them, such as torch.add,.*norm.*"
            ) from None
    return OpList(tuple(patterns))
