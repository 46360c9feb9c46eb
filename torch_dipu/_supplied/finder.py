"""Serves the modules in `packages/`, and their metadata, to Python's import system."""

import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from torch_dipu._supplied.catalog import CATALOG

PACKAGES = Path(__file__).parent / "packages"

_announced: set[str] = set()


def announce(name: str) -> None:
    library = CATALOG[name].library
    if library not in _announced:
        _announced.add(library)
        print(
            f"dipu: using dipu's own {library}. DIPU_SUPPLY_LIBRARIES=false turns that off.",
            file=sys.stderr,
        )


class _AnnouncingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        announce(self.name)
        super().exec_module(module)


class Finder:
    """A real library that is installed lies beneath ours, and gives the modules that ours lacks."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in CATALOG:
            return self._top_level(name)
        if path and name.partition(".")[0] in CATALOG and Path(path[0]).is_relative_to(PACKAGES):
            return _inner(name, path)
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        from torch_dipu._supplied.metadata import SuppliedDistribution

        # A search of given folders asks what is installed there.
        if getattr(context, "path", sys.path) != sys.path:
            return
        wanted = getattr(context, "name", None)
        for name, supplied in CATALOG.items():
            if supplied.distribution is None:
                continue
            if wanted and _normalized(wanted) != _normalized(supplied.distribution):
                continue
            spec = self._top_level(name)
            # The real one stays in use if it was imported before dipu.
            if spec and getattr(sys.modules.get(name), "__file__", spec.origin) == spec.origin:
                yield SuppliedDistribution(name, PACKAGES)

    def _top_level(self, name: str) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [str(PACKAGES)])
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        other = next(filter(None, (each.find_spec(name, None) for each in others)), None)
        if spec is None or spec.origin is None:
            return None
        # A mere folder of that name, such as a checkout, has no origin.
        if other is not None and other.origin is not None:
            if not _is_real(name, Path(other.origin)):
                return None
            if spec.submodule_search_locations is not None:
                spec.submodule_search_locations += other.submodule_search_locations or []
        spec.loader = _AnnouncingLoader(name, spec.origin)
        return spec


def _inner(name: str, path: Sequence[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path)
    if spec is not None and spec.origin is not None and spec.submodule_search_locations:
        folders = (Path(each, name.rpartition(".")[2]) for each in path)
        spec.submodule_search_locations = [str(each) for each in folders if each.is_dir()]
    return spec


def _is_real(name: str, origin: Path) -> bool:
    supplied = CATALOG[name]
    file = origin.parent / supplied.real_file if supplied.real_file else origin
    return file.is_file() and supplied.real_bytes in file.read_bytes()


def _normalized(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()
