"""Changes to modules that dipu must not import itself, made when the program does."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Action = Callable[[ModuleType], object]
_actions: dict[str, list[_Action]] = defaultdict(list)


@dataclass(frozen=True)
class LateReplacement:
    module: str
    target: str  # A dotted name inside the module. A release that lacks it is left alone.
    wrap: Callable[[Any], Any]  # Makes the replacement from the original.
    reason: str

    def apply(self, module: ModuleType) -> None:
        *path, name = self.target.split(".")
        owner: Any = module
        for step in path:
            owner = getattr(owner, step, None)
        if hasattr(owner, name):
            setattr(owner, name, self.wrap(getattr(owner, name)))


class _Finder:
    """Finds nothing itself, but has the loader of a watched module run the actions afterwards."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _actions:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            loader.exec_module = functools.partial(_execute, loader.exec_module, name)
        return spec


def _execute(execute: _Action, name: str, module: ModuleType) -> None:
    execute(module)
    if module.__name__ == name:  # Some loaders serve several modules.
        for action in _actions[name]:
            action(module)


def when_imported(name: str, action: _Action) -> None:
    """Runs `action` once the module has been executed, which may be now."""
    if not _actions:
        sys.meta_path.insert(0, _Finder())
    _actions[name].append(action)
    if (module := sys.modules.get(name)) is not None:
        action(module)
