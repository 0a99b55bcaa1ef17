"""The files of ``--emit-python``, and the manifest that shows which are unedited."""

import hashlib
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from rbridge._output_files import check_replaceable
from rbridge._port.script import Script

_MANIFEST_NAME = "manifest.json"
_MANIFEST_FORMAT = "rbridge-port"


def get_data_directory(script_path: Path) -> Path:
    script_path = script_path.resolve()
    return script_path.with_name(f"{script_path.stem}_data")


def check_port_paths(
    script_path: Path, new_file_names: Iterable[str] = ()
) -> list[Path]:
    """Raise OutputError unless an earlier port's files, and new ones, may be replaced.

    Returns the paths of the data files, earlier and new.
    """
    data_directory = get_data_directory(script_path)
    manifest_path = data_directory / _MANIFEST_NAME
    check_replaceable(manifest_path, lambda text: bool(_parse_manifest(text)))
    digests = {}
    if manifest_path.exists():
        digests = _parse_manifest(manifest_path.read_text(encoding="utf-8"))
    csv_names = [name for name in digests if name.endswith(".csv")]
    data_paths = [
        data_directory / Path(name).name
        for name in dict.fromkeys([*csv_names, *new_file_names])
    ]
    for path in [script_path, *data_paths]:
        check_replaceable(path, partial(_has_digest, digests.get(path.resolve().name)))
    return data_paths


def build_port_files(script: Script, script_path: Path) -> dict[Path, str | None]:
    """Return the text of each file to write, and None for each obsolete data file."""
    text_by_path = {
        path: script.csv_by_file_name.get(path.name)
        for path in check_port_paths(script_path, script.csv_by_file_name)
    }
    text_by_path[script_path] = script.format_source()
    digests = {
        path.resolve().name: _compute_digest(text)
        for path, text in text_by_path.items()
        if text is not None
    }
    manifest = json.dumps({"format": _MANIFEST_FORMAT, "sha256": digests}, indent=1)
    text_by_path[get_data_directory(script_path) / _MANIFEST_NAME] = f"{manifest}\n"
    return text_by_path


def _parse_manifest(text: str) -> dict[str, str]:
    """Return the digest of each file by its name; empty unless `text` is a manifest."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError:
        return {}
    match document:
        case {"format": name, "sha256": dict() as digests} if name == _MANIFEST_FORMAT:
            return digests
    return {}


def _compute_digest(text: str) -> str:
    """Hash `text` regardless of its newlines, which version control may convert."""
    normalized = text.replace("\r\n", "\n").replace("\r", "\n")
    return hashlib.sha256(normalized.encode()).hexdigest()


def _has_digest(digest: str | None, text: str) -> bool:
    return _compute_digest(text) == digest
