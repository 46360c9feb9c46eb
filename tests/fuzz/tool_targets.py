"""Fuzz targets for the op tools' parsers. As a program, it gives one of them to Atheris."""

import os
import sys
import warnings

PARSERS = {
    "cast_map": ["OP_DTYPE_CAST_DICT"],
    "tool_op_list": ["OP_FALLBACK_LIST"],
    "tool_settings": [
        "AUTOCOMPARE_ERROR_TOLERANCE",
        "OP_CAPTURE_MAX_BYTES",
        "OP_CAPTURE_MAX_CALLS",
        "OP_TOOLS_QUIET",
        "OP_TOOLS_STEPS",
    ],
}


def _reading_of(variable, text):
    from op_tools._base.settings import _parse

    try:
        return True, _parse(variable, text, variable)
    except ValueError as refusal:
        if not str(refusal).startswith(f"{variable}="):
            raise
        return False, None


def run(target, data):
    """Whether the input was accepted. Any exception is a finding."""
    text = os.fsdecode(data)
    is_accepted = False
    for variable in PARSERS[target]:
        reading = _reading_of(variable, text)
        assert reading == _reading_of(variable, f"\ufeff \t{text} \r\n")
        is_accepted |= reading[0]
    return is_accepted


if __name__ == "__main__":
    import atheris

    from op_tools._base import op_lists, parsers

    members = (vars(parsers) | vars(op_lists)).values()
    for function in filter(lambda each: hasattr(each, "__code__"), members):
        atheris.instrument_func(function)
    warnings.simplefilter("ignore")  # `re` warns of patterns whose meaning may change.
    atheris.Setup(sys.argv, lambda data: run(os.environ["FUZZ_TARGET"], data))
    atheris.Fuzz()
