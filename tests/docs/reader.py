"""Follows a page's blocks as a reader would. docs/contributing.md says how blocks are marked."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import torch

from tests.docs.elsewhere import ELSEWHERE
from tests.docs.pages import README
from tests.support.processes import TIMEOUT_SECONDS, python

_VENDOR_LINE = re.compile(r"^dipu: using vendor .*\n", re.MULTILINE)
# Forking these from a process that has imported torch saves seconds. `dipu run` replaces its
# process and `dipu conform` starts others, so they gain nothing.
_FORKABLE = re.compile(r"(\w+=\S+ )*(python|dipu (info|replay))( [\w.,:/*'= -]+)?")
_COMMAND_LINE = Path(__file__).with_name("command_line.py")


def commands_of(block):
    """Each command of an `sh` or `console` block, with the output that the block shows."""
    if block.language == "sh":
        steps = [(line, None) for line in block.text.splitlines()]
    else:
        before, *parts = re.split(r"^\$ (.*)\n", block.text, flags=re.MULTILINE)
        assert not before, f"{block.place}: a console block starts with `$ ` and a command"
        steps = zip(parts[::2], parts[1::2], strict=True)
    return [(re.sub(r" {2,}#.*", "", command), shown) for command, shown in steps]


def _pattern(shown):
    """`...` is any text within a line, or on a line of its own, any number of lines."""
    return "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in shown.splitlines()
    )


def agrees(shown, output, varies=False):
    """Output that `varies` may have other decimal numbers, and its lines in another order."""
    output = re.sub(r"[ \t]+$", "", output, flags=re.MULTILINE)
    if not _VENDOR_LINE.search(shown):
        output = _VENDOR_LINE.sub("", output)
    if not varies:
        return bool(re.fullmatch(_pattern(shown), output))
    shown, output = (re.sub(" +", " ", re.sub(r"\d+\.\d+", "0", x)) for x in (shown, output))
    lines = (line or "\n" for line in shown.splitlines())
    return all(re.search(f"^{_pattern(line)}", output, re.MULTILINE) for line in lines)


class Reader:
    """Starts in a folder with the README's files. pip installs beside it, and fetches nothing."""

    def __init__(self, folder):
        self.folder, self.printed = folder / "my work [2]", None
        self.folder.mkdir()
        self.packages = folder / "packages"
        self.variables = {name: None for name in os.environ if name.startswith("DIPU_")}
        for block in README.blocks():
            if "file" in block.options:
                self.follow(block)

    def follow(self, block):
        if "file" in block.options:
            self._save(block)
        elif block.language == "python":
            self.printed = python("-c", block.text, cwd=self.folder, **self.variables).stdout
        elif block.language == "text" and block.follows_a_block:
            self._compare(block, block.text, self.printed)
        elif block.language in ("sh", "console"):
            for command, shown in commands_of(block):
                if command not in ELSEWHERE:
                    self._type(block, command, shown)

    def _save(self, block):
        path = self.folder / block.options["file"]
        text = block.text
        if "after" in block.options:
            marker = block.options["after"]
            lines = path.read_text().splitlines(keepends=True)
            (index,) = (index for index, line in enumerate(lines) if marker in line)
            text = "".join([*lines[: index + 1], text, *lines[index + 1 :]])
        path.write_text(text)

    def _type(self, block, command, shown):
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return
        can_fork = _FORKABLE.fullmatch(command) and not self.packages.exists()
        result = self._fork(command) if can_fork else self._run_in_shell(command)
        status = int(block.options.get("status", 0))
        assert result.returncode == status, f"{block.place}: {command}\n{result.stdout}"
        if shown is not None and block.options.get("pytorch") in (None, torch.__version__):
            self._compare(block, shown, result.stdout)

    def _compare(self, block, shown, output):
        is_right = agrees(shown, output, "varies" in block.options)
        assert is_right, f"{block.place} shows:\n{shown}\nThe real output is:\n{output}"

    def _fork(self, command):
        words, variables = shlex.split(command), dict(self.variables)
        while "=" in words[0]:
            variables.update([words.pop(0).split("=", 1)])
        return python(_COMMAND_LINE, *words, cwd=self.folder, check=False, **variables)

    def _run_in_shell(self, command):
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.packages),
            "PYTHONUNBUFFERED": "1",
            "PIP_TARGET": str(self.packages),
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one the other way round.
            "CFLAGS": "-Werror",
        }
        return subprocess.run(
            ["bash", "-euo", "pipefail", "-c", command],
            cwd=self.folder,
            env={
                k: v for k, v in (os.environ | self.variables | variables).items() if v is not None
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
