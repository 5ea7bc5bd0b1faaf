"""Output paths, and atomic writes: a crash or Ctrl-C leaves either the old file or the complete new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from popl.support._errors import InputError

PathLike = str | os.PathLike[str]

_TEMPORARY_PREFIX = ".popl-scratch-"


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private temporary directory in `parent`, after removing any that killed processes left there.

    Each directory has a lock file, which the operating system releases when its process exits.
    """
    from filelock import FileLock

    def remove_directory(lock: Path) -> None:
        shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
        with suppress(OSError):
            lock.unlink()

    # A process creates its directory only after it acquires the lock.
    for directory in parent.glob(_TEMPORARY_PREFIX + "[0-9a-f]" * 12):
        with suppress(OSError), FileLock(lock := directory.with_suffix(".lock"), timeout=0):  # skipped if held
            remove_directory(lock)
    directory = parent / f"{_TEMPORARY_PREFIX}{os.urandom(6).hex()}"
    (lock := directory.with_suffix(".lock")).touch(exist_ok=False)
    try:
        with FileLock(lock):
            directory.mkdir(0o700)
            yield directory
    finally:
        remove_directory(lock)


@contextmanager
def atomic_output(path: PathLike, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a regular file. Use the path of a file.")
        with create_temporary_directory(target.parent) as directory:
            (temporary_path := directory / target.name).touch(0o600 if private else 0o666)
            mode = (target if target.exists() and not private else temporary_path).stat().st_mode
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.chmod(mode)
            temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def atomic_directory(path: PathLike) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `path`, which must be new or empty, if the block succeeds."""
    target = Path(path).resolve()
    validate_output_path(target)
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{path} already exists and is not an empty directory. Use a new or empty one.")
        with create_temporary_directory(target.parent) as parent:
            (temporary_directory := parent / "output").mkdir()
            yield temporary_directory
            if target.exists():
                target.rmdir()  # Windows cannot rename onto an existing directory, even an empty one
            temporary_directory.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def get_cache_directory() -> Path:
    import platformdirs

    return Path(os.environ.get("POPL_CACHE_DIR") or platformdirs.user_cache_dir("popl"))


def validate_output_path(output: PathLike | None, *inputs: PathLike | None) -> None:
    """Raise an `InputError` if the parent directory of `output` is missing, or `output` is one of `inputs`."""
    if output is None:
        return
    target = Path(output)
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no directory {target.parent}.")
    for source in inputs:
        if source is not None and target.exists() and Path(source).exists() and target.samefile(source):
            raise InputError(f"{output} is also an input. Use another output path.")
