"""Finding a model's files, on the Hugging Face Hub or in a directory."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from popl.support import InputError

REVISION_PATTERN = r"^([0-9a-f]{40}|[0-9a-f]{64})$"  # a Hub commit, or the digest of a directory
ADAPTER_FILE = "popl_adapters.safetensors"
MAX_TIMEOUT = 2_000_000  # seconds. httpcore2 passes the timeout to epoll, which overflows at 2 ** 31 milliseconds
_FILE_PATTERNS = [
    "*.json",
    "*.txt",
    "*.model",
    "*.jinja",
    "*.tiktoken",
    "model*.safetensors",
    "*/model*.safetensors",
    ADAPTER_FILE,
]
_IGNORED_PATTERNS = ["onnx/*", "openvino/*", "original/*", "coreml/*"]
_DIGESTED_SUFFIXES = {".json", ".txt", ".model", ".jinja", ".tiktoken", ".safetensors", ".bin", ".py"}
_COMMIT_LENGTH = 40

log = logging.getLogger(__name__)


def resolve_revision(name: str, revision: str | None) -> tuple[str, str]:
    """Return the full name, and the Hub commit or directory digest. A downloaded copy needs no request to the Hub."""
    if os.path.isdir(name):
        return os.path.abspath(name), _compute_directory_digest(Path(name))
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RevisionResolutionError

    with _translate_errors(name):
        with suppress(RevisionResolutionError):
            return name, HfApi().resolve_revision(name, revision=revision, local_files_only=True).resolved
        commit = HfApi().resolve_revision(name, revision=revision).resolved
    log.info(f"Downloading {name} from the Hugging Face Hub.")
    return name, commit


def get_model_directory(name: str, revision: str, *, trust_remote_code: bool = False, role: str = "encoder") -> Path:
    """Return the directory of a resolved `revision`, downloading it if necessary. `role` is its `popl.load` option."""
    if len(revision) == _COMMIT_LENGTH:
        directory = _download_files(name, revision, [*_FILE_PATTERNS, "*.py"] if trust_remote_code else _FILE_PATTERNS)
        if trust_remote_code and not any(directory.glob("*.safetensors")):
            _download_files(name, revision, ["*pytorch_model*.bin"])
    else:
        directory = Path(name)
        if not directory.is_dir() or _compute_directory_digest(directory) != revision:
            raise InputError(
                f"The {role} in {name} is missing or has changed since the fit. Restore it, give its new path with "
                f"popl.load(path, {role}=DIRECTORY), or fit again."
            )
    has_pickles = any(not any(file.parent.glob("model*.safetensors")) for file in directory.rglob("pytorch_model*.bin"))
    if not trust_remote_code and (has_pickles or not any(directory.rglob("*.safetensors"))):
        raise InputError(
            f"{name} has no weights in safetensors format. Older formats are pickles, which can run code: "
            "if you trust its authors, pass --trust-remote-code (trust_remote_code=True)."
        )
    return directory


def link_model_files(source: Path, target: Path) -> None:
    """Create symbolic links in `target` to the model's files in `source`, except for its adapters."""
    # A sentence model's modules are in directories such as 1_Pooling or query_0_Transformer.
    for file in {file for pattern in ("*", "[0-9]*_*/**/*", "*_[0-9]_*/**/*") for file in source.glob(pattern)}:
        is_unused = file.suffix == ".bin" and any(file.parent.glob("model*.safetensors"))
        if file.is_file() and file.suffix in _DIGESTED_SUFFIXES and file.name != ADAPTER_FILE and not is_unused:
            link = target / file.relative_to(source)
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.symlink_to(file.resolve())
            except OSError:  # Windows requires a privilege
                shutil.copyfile(file, link)


def create_remote_code_error(name: str) -> InputError:
    return InputError(
        f"{name} comes with code of its own. "
        "If you trust its authors, pass --trust-remote-code (trust_remote_code=True)."
    )


def _download_files(name: str, revision: str, patterns: list[str]) -> Path:
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT)
    with _translate_errors(name):
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=_IGNORED_PATTERNS)
        )


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise InputError(f"{name} is gated. Ask for access on its Hugging Face page, then `hf auth login`.") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"The Hugging Face Hub has no such revision of {name}.") from error
    except Exception as error:
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if isinstance(error, errors.HFValidationError) or getattr(response, "status_code", 0) in (401, 403, 404):
            raise InputError(
                f"There is no model {name!r}: it is neither a directory nor a model that you can read on the "
                "Hugging Face Hub. Check its spelling, or run `hf auth login` if it is private."
            ) from error
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise InputError(f"Cannot save {name}: {error.strerror}. Make room, or set HF_HOME elsewhere.") from error
        raise InputError(
            f"Cannot download {name}: the Hugging Face Hub cannot be reached. "
            "Check the network, or give a directory that holds the model."
        ) from error


def _compute_directory_digest(directory: Path) -> str:
    if not any((directory / name).is_file() for name in ("config.json", "modules.json")):
        raise InputError(f"{directory} holds no model: it has no config.json.")
    # A trainer's output directory also has checkpoint-N directories, which are not part of the model.
    files = [*directory.glob("*"), *directory.glob("[0-9]*_*/**/*")]
    digest = hashlib.sha256()
    try:
        for file in sorted(file for file in files if file.suffix in _DIGESTED_SUFFIXES and file.is_file()):
            stat = file.stat()
            digest.update(file.relative_to(directory).as_posix().encode())
            digest.update(_compute_file_digest(file.resolve(), stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return digest.hexdigest()


@cache
def _compute_file_digest(file: Path, *_cache_key: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
