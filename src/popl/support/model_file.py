"""The model file: safetensors arrays under a JSON description that names the kind of model and the format version."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from popl.support._errors import InputError, require_version
from popl.support._files import PathLike, atomic_output

FORMAT_VERSION = 3


@dataclass(frozen=True)
class StoredModel:
    kind: str
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int = FORMAT_VERSION
    directory: Path = Path()  # the parent of the file that it was read from

    def select_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}


def write_model(path: PathLike, model: StoredModel, *, private: bool = False) -> None:
    """Write `model` atomically. Non-finite values, which `read_model` rejects, raise before `path` is touched."""
    arrays = {name: np.ascontiguousarray(array) for name, array in model.arrays.items()}
    for name, array in arrays.items():
        if non_finite_count := array.size - np.count_nonzero(np.isfinite(array)):
            raise InputError(
                f"Cannot write {path}: the {array.dtype} array {name!r} has NaN or infinite values "
                f"({non_finite_count:,} of {array.size:,}), so the file could not be loaded. "
                "Check the input for extreme values, and fit again."
            )
    header = {
        "version": model.version,
        "kind": model.kind,
        "settings": model.settings,
        "crc32": _compute_checksum(arrays),
    }
    with atomic_output(path, private=private) as temporary_path:
        try:
            save_file(arrays, temporary_path, metadata={"popl": json.dumps(header, allow_nan=False)})
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}.") from error


def read_model(
    path: PathLike, *, max_version: int = FORMAT_VERSION, noun: str = "model", writer: str = "`popl fit`"
) -> StoredModel:
    """Read and verify a model file. safetensors checks each declared size against the file size before allocating.

    Another format in this container passes its `max_version`, and its `noun` and `writer` for error messages.
    """
    if not Path(path).is_file():
        raise InputError(f"There is no {noun} file {path}. {writer} writes one.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["popl"])
            require_version(path, header["version"], max_version)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if header["crc32"] != _compute_checksum(arrays) or not all(
            np.isfinite(array).all() for array in arrays.values()
        ):
            raise ValueError("checksum mismatch or non-finite values")
        return StoredModel(str(header["kind"]), dict(header["settings"]), arrays, header["version"], Path(path).parent)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not a popl {noun}. Copy it again, or write it again with {writer}."
        ) from error


def _compute_checksum(arrays: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
