"""Compares two of the stand-in's logs. A difference has a key, which reasons.py matches:

only dipu: Relu          A launch that the other log has no partner for.
only torch_npu: Relu
Adds 1 type              The op, the argument's place from 0, and what differs about it: its
                         type, format, sizes, strides, value, length or presence.
    Adds 0 rank              Both tensors are contiguous and as large, but their ranks differ.
    Adds flattened           The same for all tensors: dipu's have one dimension, and torch_npu's
                             have one shape.
    Adds 1 number            The type of a number.
"""

import math
from collections import defaultdict


def launches(log, declared):
    """The log with each in-place op as its twin. "through" keeps the name that was called."""
    found, through = [], None
    for line in log:
        if "twin" in line:
            through = line["twin"]
            continue
        op, arguments = line["op"], line.get("arguments")
        twin = op.removeprefix("Inplace")
        if arguments and op not in declared and twin in declared:
            # The stand-in has code of its own for this one, so it says nothing of the twin's.
            line = {"op": twin, "arguments": [*arguments, arguments[0]], "is_other_code": True}
        found.append(line | {"through": through})
        through = None
    return found


def _facets(argument):
    if not isinstance(argument, dict):
        return {"value": argument}
    if "sizes" not in argument:
        return {"number": argument["type"], "value": argument["value"]}
    steps = zip(argument["sizes"], argument["strides"], strict=True)
    strides = [stride if size > 1 else 0 for size, stride in steps]
    return {key: argument[key] for key in ("type", "format", "sizes")} | {"strides": strides}


def _is_contiguous(facets):
    sizes = facets["sizes"]
    steps = [math.prod(sizes[i + 1 :]) if size > 1 else 0 for i, size in enumerate(sizes)]
    return facets["strides"] == steps


def _is_same(ours, theirs):
    if isinstance(ours, float) or isinstance(theirs, float):  # One may have been a float32.
        return math.isclose(ours, theirs, rel_tol=1e-7) or (ours != ours and theirs != theirs)
    return ours == theirs


def _argument_differences(ours, theirs):
    if (ours is None) != (theirs is None):
        yield "presence", ours is not None, theirs is not None
    elif isinstance(ours, list) and any(isinstance(each, dict) for each in ours + theirs):
        if len(ours) != len(theirs):
            yield "length", len(ours), len(theirs)
        for pair in zip(ours, theirs, strict=False):
            yield from _argument_differences(*pair)
    else:
        ours, theirs = _facets(ours), _facets(theirs)
        implied = set()
        if ours.get("sizes") != theirs.get("sizes"):
            implied = {"strides"}
            is_as_large = math.prod(ours["sizes"]) == math.prod(theirs["sizes"])
            is_reshaped = is_as_large and len(ours["sizes"]) != len(theirs["sizes"])
            if is_reshaped and _is_contiguous(ours) and _is_contiguous(theirs):
                implied |= {"sizes", "format"}
                yield "rank", ours["sizes"], theirs["sizes"]
        for facet in ours:
            if facet not in implied and not _is_same(ours[facet], theirs[facet]):
                yield facet, ours[facet], theirs[facet]


def _shapes(launch):
    tensors = (each for each in launch["arguments"] if isinstance(each, dict) and "sizes" in each)
    return {tuple(each["sizes"]) for each in tensors}


def _launch_differences(ours, theirs):
    found = {}
    is_flattened = len(_shapes(theirs)) == 1 and {len(each) for each in _shapes(ours)} == {1}
    for place, pair in enumerate(zip(ours["arguments"], theirs["arguments"], strict=True)):
        for facet, one, other in _argument_differences(*pair):
            what = "flattened" if facet == "rank" and is_flattened else f"{place} {facet}"
            found.setdefault(f"{ours['op']} {what}", f"dipu {one}, torch_npu {other}")
    return found


def differences(ours, theirs):
    """By key, with the two values. Launches of one op are paired, the most alike first."""
    by_op, found = defaultdict(lambda: ([], [])), {}
    for side, log in enumerate((ours, theirs)):
        for launch in log:
            by_op[launch["op"]][side].append(launch)
    for op, (left, right) in by_op.items():
        unpaired = [set(range(len(left))), set(range(len(right)))]
        pairs = [
            (_launch_differences(one, other), i, j)
            for i, one in enumerate(left)
            for j, other in enumerate(right)
        ]
        for differing, i, j in sorted(pairs, key=lambda pair: len(pair[0])):
            if i in unpaired[0] and j in unpaired[1]:
                unpaired[0].remove(i)
                unpaired[1].remove(j)
                found = differing | found
        for who, rest in zip(("dipu", "torch_npu"), unpaired, strict=True):
            if rest:
                found[f"only {who}: {op}"] = f"{len(rest)} more"
    return found
