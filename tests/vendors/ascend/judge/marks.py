"""The column "Confirmed" in the tables of docs/ascend-ops.md."""

import re

from tests.support.processes import ROOT

PAGE = ROOT / "docs" / "ascend-ops.md"


def expanded(name):
    """The names that one with braces stands for."""
    braces = re.search(r"\{(.*?)\}", name)
    if not braces:
        return [name]
    before, after = name[: braces.start()], name[braces.end() :]
    return [each for choice in braces[1].split(",") for each in expanded(before + choice + after)]


def _mark(cell, confirmed):
    ops = dict.fromkeys(op for name in re.findall("`(.+?)`", cell) for op in expanded(name))
    others = [f"`{op}`" for op in ops if op not in confirmed]
    if len(others) == len(ops):
        return "No"
    return f"All but {', '.join(others)}" if others else "Yes"


def marked(page, confirmed, total):
    """The page, with true marks in each table whose second column is "aclnn", and true totals."""

    def table(found):
        rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in found[0].splitlines()]
        width = len(rows[0]) - (rows[0][-1] == " Confirmed ")
        marks = [" Confirmed ", "---", *(f" {_mark(row[1], confirmed)} " for row in rows[2:])]
        lines = ("|".join(["", *row[:width], x, "\n"]) for row, x in zip(rows, marks, strict=True))
        return "".join(lines)

    page = re.sub(r"^\|[^|\n]*\| aclnn \|.*\n(?:\|.*\n)+", table, page, flags=re.MULTILINE)
    return re.sub(r"confirms \d+ of the \d+", f"confirms {len(confirmed)} of the {total}", page)
