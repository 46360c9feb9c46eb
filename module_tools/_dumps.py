"""The files of one rank's run. They are ditorch's, with a version."""

import io
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from op_tools._base.files import folder_name, write_whole
from op_tools._base.trees import is_tensor

FORMAT_VERSION = 1
ALL_LAYERS, LAYERS_RUN = "modules_full_name.txt", "modules_full_name_run.txt"

PathLike = str | os.PathLike[str]


def layer_file(folder: Path, layer: str) -> Path:
    is_plain = "/" not in layer and "\0" not in layer and len(os.fsencode(layer)) <= 200
    return folder / f"{layer if is_plain else folder_name(layer)}.pt"


def plain_copy(value: Any) -> Any:
    """On the CPU, and such that loading it runs no code. Other objects become their type's name."""
    if is_tensor(value):
        return value.detach().as_subclass(torch.Tensor).to("cpu", copy=True)
    if isinstance(value, list | tuple):
        return tuple(map(plain_copy, value))
    if isinstance(value, Mapping):
        return {str(key): plain_copy(item) for key, item in value.items()}
    return value if type(value) in (type(None), bool, int, float, str) else type(value).__name__


def save(folder: Path, layer: str, **plain_values: Any) -> None:
    content = io.BytesIO()
    torch.save({"version": FORMAT_VERSION, "layer_name": layer, **plain_values}, content)
    write_whole(str(layer_file(folder, layer)), content.getbuffer())


def load(path: Path) -> dict[str, Any]:
    """Raises ValueError for a file that cannot be used."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise ValueError(f"{path} is damaged, or holds more than plain data.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} is not the dump of a layer.")
    if content.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(
            f"{path} has version {content['version']} of the format of dumps, and this "
            f"module_tools reads version {FORMAT_VERSION}. Use a newer one."
        )
    return content


def layers_run(run: Path) -> list[str]:
    """In the order in which they ended."""
    if not (run / LAYERS_RUN).exists():
        raise FileNotFoundError(
            f"{run} has no {LAYERS_RUN}. Run the model under CompLayerAcc first, once with "
            "is_dump_benchmark=True and once with False."
        )
    return list(dict.fromkeys(filter(None, (run / LAYERS_RUN).read_text("utf-8-sig").split("\n"))))
