"""Replacement of a group of output files: all of them, or none."""

import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple


class OutputError(Exception):
    """An output file cannot be written. No file has changed."""


def check_replaceable(path: Path, is_generated: Callable[[str], bool]) -> None:
    """Raise OutputError unless `path` is absent, empty, or unedited output.

    `is_generated` receives the file's text, with newlines as ``"\\n"``.
    """
    with _convert_os_error(path):
        try:
            is_regular_file = stat.S_ISREG(path.stat().st_mode)
        except FileNotFoundError:
            return
        if not is_regular_file:
            raise OutputError(f"Cannot write {path}: it is not a regular file.")
        text = path.read_text(encoding="utf-8", errors="replace")
    if text and not is_generated(text):
        raise OutputError(
            f"{path} exists, and was either edited or not written by this command. "
            "Move it, or choose another name."
        )


def replace_files(text_by_path: Mapping[Path, str | None]) -> None:
    """Write each text to its path, or delete the path if the text is None.

    Every file is written in full before the first rename, and a failed rename undoes
    the earlier ones. Permissions and symbolic links are preserved.
    """
    with ExitStack() as cleanup, ExitStack() as rollback:
        staged_files = {}
        for path, text in text_by_path.items():
            with _convert_os_error(path):
                staged_files[path] = _stage_file(path.resolve(), text, cleanup)
        for path, staged_file in staged_files.items():
            with _convert_os_error(path):
                _move_or_delete_file(staged_file.replacement, staged_file.target)
            rollback.callback(
                _move_or_delete_file, staged_file.backup, staged_file.target
            )
        rollback.pop_all()


class _StagedFile(NamedTuple):
    target: Path
    replacement: Path | None  # None to delete the target
    backup: Path | None  # None if the target does not exist


def _stage_file(target: Path, text: str | None, cleanup: ExitStack) -> _StagedFile:
    """Write `text` and a backup to the file system of `target`, for atomic renames."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = tempfile.TemporaryDirectory(prefix=".rbridge-", dir=target.parent)
    directory = Path(cleanup.enter_context(temporary))
    backup = None
    if target.exists():
        backup = directory / "backup"
        shutil.copy2(target, backup)
    if text is None:
        return _StagedFile(target, None, backup)
    replacement = directory / "replacement"
    replacement.write_text(text, encoding="utf-8", newline="\n")
    if backup is not None:
        shutil.copymode(backup, replacement)
    return _StagedFile(target, replacement, backup)


def _move_or_delete_file(source: Path | None, target: Path) -> None:
    if source is None:
        target.unlink(missing_ok=True)
    else:
        source.replace(target)


@contextmanager
def _convert_os_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
