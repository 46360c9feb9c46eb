"""A worker's side of the talk that supervisor.py describes."""

import os


class VerdictError(Exception):
    """Ends a check with a status other than `passed`. Its arguments are the line's fields."""


def tell(*fields: str) -> None:
    """Outside a worker, nobody listens."""
    if "_DIPU_CONFORM_EVENTS" not in os.environ:
        return
    line = "\t".join(field.replace("\t", " ").replace("\n", " ") for field in fields)
    with open(int(os.environ["_DIPU_CONFORM_EVENTS"]), "wb", closefd=False) as events:
        events.write(os.fsencode(line) + b"\n")
