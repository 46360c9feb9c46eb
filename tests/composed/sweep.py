"""Runs OpInfo's entries on a vendor that composes, and says which share stays on the device."""

import argparse
import contextlib
import functools
import os
import random
import re
import sys
import warnings

# Their kernels are libraries of their own, on CUDA too.
_OUTSIDE_THE_SHARE = ("linalg.", "fft.", "special.")


@functools.cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


def _run(op, sample, with_gradients):
    from tests.opinfo.comparison import Copier
    from tests.opinfo.op_cases import call_of
    from torch_dipu._conform.exact import REFUSALS
    from torch_dipu._conform.trees import gradients

    call = call_of(op, sample)
    args, kwargs = Copier("cuda", with_gradients)((call.args, call.kwargs))
    if "device" in kwargs:
        kwargs["device"] = "cuda"

    def run():
        # `Checking` has compared each op's error with the fallback's.
        with contextlib.suppress(*REFUSALS, AssertionError, AttributeError):
            result = op.op(*args, **kwargs)
            if with_gradients:
                gradients(sample.output_process_fn_grad(result), (args, kwargs))
            elif op.inplace_variant is not None and not sample.broadcasts_input:
                op.inplace_variant(*args, **kwargs)

    return run


def check_entry(op, dtype, most_samples):
    """Samples take turns at the gradients and at the in-place form. Error inputs may fall back."""
    import torch

    from tests.composed.checking import Checking
    from tests.opinfo.op_cases import samples_of

    # As on CUDA, a bad index loses an asynchronous device for good.
    with_errors = os.environ["DIPU_VENDOR"] != "ascend"
    torch.manual_seed(0)
    random.seed(0)
    has_gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    samples = samples_of(op, dtype, has_gradients)
    chosen = random.sample(samples, min(most_samples, len(samples)))
    runs = [_run(op, each, has_gradients and place % 3 != 2) for place, each in enumerate(chosen)]
    with warnings.catch_warnings(), Checking() as checking:
        warnings.simplefilter("ignore")
        for run in runs:
            run()
    if with_errors and dtype == torch.float32 and op.error_inputs_func is not None:
        runs = []
        for error in op.error_inputs_func(op, "cpu"):
            with contextlib.suppress(RuntimeError):  # Not every wrong tensor can be copied.
                runs.append(_run(op, error.sample_input, with_gradients=False))
        with warnings.catch_warnings(), Checking() as errors:
            warnings.simplefilter("ignore")
            for run in runs:
                run()
        checking.failures += errors.failures
    return checking


def sweep(pattern, dtypes, most_samples, part=(0, 1)):
    """Prints as it goes. Returns the failures, and for each float32 entry whether it fell back."""
    import torch

    failures, fell_back = [], {}
    names = [name for name in entries() if re.search(pattern, name)][part[0] :: part[1]]
    for name in names:
        op = entries()[name]
        for dtype in (getattr(torch, each) for each in dtypes):
            if dtype not in op.supported_dtypes("cpu") | op.supported_dtypes("cuda"):
                continue
            checking = check_entry(op, dtype, most_samples)
            for failure in checking.failures[:3]:
                print(f"FAIL {name} {dtype}: {failure:.400}", flush=True)
            for fallback, reason in checking.fallbacks.items():
                print(f"FALLBACK {name} {dtype}: {fallback}: {reason:.200}", flush=True)
            failures += checking.failures
            if (
                dtype == torch.float32
                and checking.checked
                and not name.startswith(_OUTSIDE_THE_SHARE)
            ):
                fell_back[name] = bool(checking.fallbacks)
    stayed = len(fell_back) - sum(fell_back.values())
    print(f"{stayed} of {len(fell_back)} float32 entries stay on the device.")
    print(f"There are {len(failures)} failures.")
    return failures, fell_back


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.composed.sweep", description=__doc__)
    parser.add_argument("vendor", choices=["basic", "ascend"])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, default=6, help="the most for each entry")
    parser.add_argument("--part", nargs=2, type=int, default=(0, 1), metavar=("INDEX", "COUNT"))
    options = parser.parse_args()
    if options.vendor == "basic":
        from tests.composed.basic_vendor import basic_vendor_library

        os.environ["DIPU_VENDOR"] = str(basic_vendor_library())
    else:
        from tests.vendors.ascend.install import variables

        os.environ.update(variables(STAND_IN_DELAY_US="0"))
    os.environ.update(DIPU_ON_FALLBACK="SILENT")
    import torch

    import torch_dipu  # noqa: F401

    torch.set_num_threads(1)
    failures, _ = sweep(options.pattern, options.dtypes, options.samples, options.part)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
