"""Runs cases in a process of torch_npu's or of dipu's: `worker.py DEVICE FILE NAME...`."""

import importlib
import os
import pickle
import sys
import tempfile
from contextlib import contextmanager, nullcontext

import torch

from tests.support.processes import BROKEN_RULE
from tests.vendors.ascend.controls import logged_launches
from tests.vendors.ascend.judge.case import all_cases


@contextmanager
def broken_rules():
    """What the stand-in complains of during the block. Other text on stderr is dropped."""
    found, kept = [], os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as text:
        os.dup2(text.fileno(), 2)
        try:
            yield found
        finally:
            os.dup2(kept, 2)
            os.close(kept)
            text.seek(0)
            found += [line.strip() for line in text if BROKEN_RULE in line]


def run(case, device, library):
    """Only the second run counts, since the first may make masks and constants that are kept."""
    outcome = {"log": [], "results": None, "error": None, "fallbacks": []}
    wait = getattr(torch, device).synchronize
    with broken_rules() as complaints:
        try:
            for _ in range(2):
                compute = case.prepare(device)
                wait()
                recording = library.record_fallbacks() if device == "cuda" else nullcontext()
                with recording as fallbacks, logged_launches() as outcome["log"]:
                    results = compute()
                    wait()
                outcome["results"] = case.on_cpu(results)
                outcome["fallbacks"] = sorted(fallbacks) if device == "cuda" else []
        except Exception as error:
            outcome["error"] = " ".join(str(error).split())[:600] or repr(error)
    if complaints:
        outcome["error"] = complaints[0]
    return outcome


def main(device, path, *names):
    library = importlib.import_module("torch_npu" if device == "npu" else "torch_dipu")
    cases = all_cases()
    with open(path, "wb", buffering=0) as file:
        for name in names:
            pickle.dump(run(cases[name], device, library), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
