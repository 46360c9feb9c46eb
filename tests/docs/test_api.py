"""docs/api.md has every public name, command and flag, and no other."""

import argparse
import ast
import importlib
import inspect
import re
from unittest import mock

import pytest

from tests.docs.pages import page_named
from tests.support.processes import ROOT

SECTIONS = page_named("api.md").tables()
PACKAGES = ("torch_dipu", "op_tools", "module_tools", "ditorch")
PROGRAMS = ("op_tools.process_monitor", "op_tools.recover", "op_tools.run_op_from_data")


def public_modules():
    for path in sorted(path for top in PACKAGES for path in (ROOT / top).rglob("*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        is_private = "._" in name.replace("testing._internal", "")
        if not is_private and name not in PROGRAMS:
            yield name


def public_names(module):
    """Its `__all__`, or without one what it defines. A package also exports what it imports."""
    names = set(getattr(module, "__all__", ()))
    is_package = hasattr(module, "__path__")
    if is_package:
        names |= {name for name in vars(module) if not name.startswith("_")}
    elif not names:
        for node in ast.parse(inspect.getsource(module) or "").body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.add(node.name)
            elif isinstance(node, ast.Assign):
                stored = (x for target in node.targets for x in ast.walk(target))
                names |= {each.id for each in stored if isinstance(each, ast.Name)}
    kept = (name for name in names if not name.startswith("_"))
    return {name for name in kept if not inspect.ismodule(getattr(module, name))}


def documented_names(module_name):
    return {entry.partition("(")[0] for entry in SECTIONS.get(module_name, ())}


@pytest.mark.parametrize("module_name", list(public_modules()))
def test_each_public_name_is_documented(module_name):
    module = importlib.import_module(module_name)
    # A name that two modules export is listed once: under the package, or for DIPU's under `dipu`.
    homes = {module_name, module_name.rpartition(".")[0], "torch_dipu.dipu"} - {""}
    listed = {
        name
        for home in homes
        for name in documented_names(home)
        if getattr(importlib.import_module(home), name) is getattr(module, name, None)
    }
    assert public_names(module) - listed == set()


@pytest.mark.parametrize("module_name", [x for x in SECTIONS if x.partition(".")[0] in PACKAGES])
def test_each_documented_name_exists_with_its_parameters(module_name):
    module = importlib.import_module(module_name)
    assert SECTIONS[module_name]
    for entry in SECTIONS[module_name]:
        name, has_parameters, parameters = entry.removesuffix(")").partition("(")
        value = getattr(module, name)
        if has_parameters:
            shown = [each.strip(" *") for each in parameters.split(",") if each]
            assert shown == list(inspect.signature(value).parameters), entry


class _Built(Exception):
    pass


def parser_of(run):
    """Stops a program when it is about to read its arguments."""

    def stop(parser, *_):
        raise _Built(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop), pytest.raises(_Built) as e:
        run()
    return e.value.args[0]


def flags_of(parser):
    shown = (action for action in parser._actions if action.help != argparse.SUPPRESS)
    return {flag for action in shown for flag in action.option_strings} - {"-h", "--help"}


def documented_flags(command):
    return {entry.split()[0] for entry in SECTIONS[command] if entry.startswith("-")}


def test_commands_and_their_flags():
    parsers = {"dipu": parser_of(importlib.import_module("torch_dipu._cli").main)}
    (commands,) = parsers["dipu"]._subparsers._group_actions
    parsers |= {f"dipu {name}": parser for name, parser in commands.choices.items()}
    parsers |= {f"python -m {x}": parser_of(importlib.import_module(x).main) for x in PROGRAMS}
    headings = [title for title in SECTIONS if title.split()[0] in ("dipu", "python")]
    documented = {command: documented_flags(command) for command in headings}
    assert documented == {command: flags_of(parser) for command, parser in parsers.items()}


def test_the_examples_flags():
    """Read from its source, since importing transformers takes seconds."""
    source = (ROOT / "examples" / "finetune_gpt2.py").read_text()
    assert documented_flags("scripts/run") == set(re.findall(r'add\(\s*"(--[\w-]+)"', source))
