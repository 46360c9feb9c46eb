"""What `importlib.metadata` says of a supplied library."""

import importlib.metadata
import os
from pathlib import Path

from torch_dipu._supplied.catalog import CATALOG


class SuppliedDistribution(importlib.metadata.Distribution):
    def __init__(self, module: str, folder: Path) -> None:
        supplied = CATALOG[module]
        self._folder = folder
        self._files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {supplied.distribution}\n"
            f"Version: {supplied.version}\nSummary: dipu's own {supplied.library}\n",
            "top_level.txt": f"{module}\n",
            "INSTALLER": "dipu\n",
        }

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return self._folder / path
