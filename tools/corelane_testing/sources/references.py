"""Tell the kinds of model source apart by their text. Does not import torch."""

import re
from pathlib import Path

_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*", re.ASCII)
_ASSET_SUFFIXES = (".aimodel", ".bc", ".mlirb")
_FILE_SUFFIXES = (*_ASSET_SUFFIXES, ".py", ".pt2", ".pt", ".pth", ".onnx", ".safetensors", ".npz")


def is_pretrained(reference: str, root: Path = Path()) -> bool:
    """Whether it is a folder that transformers saved, or a name on the Hugging Face hub.

    `owner/name` is a path if the folder `owner` exists, so that a typo is not sent to the hub.
    """
    if "\0" in reference:
        return False
    if (root / reference / "config.json").is_file():
        return True
    is_path = (root / reference).parent.exists() or reference.lower().endswith(_FILE_SUFFIXES)
    return bool(_HUB_NAME.fullmatch(reference)) and not is_path


def is_asset(reference: str) -> bool:
    path = Path(reference)
    return (path.is_dir() or path.suffix in _ASSET_SUFFIXES) and not is_pretrained(reference)
