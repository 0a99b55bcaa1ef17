"""Output files are replaced whole, after a complete run, and only if we wrote them."""

import errno
import shutil
from pathlib import Path

import pytest

import rbridge
from rbridge.__main__ import main
from rbridge._output_files import OutputError, replace_files

RELEASE_OUTPUT = Path(__file__).with_name("generated")
requires_r = pytest.mark.requires_r("base")


def read_directory(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A script that shows whether it ran."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.R").write_text("file.create('ran')")
    return "a.R"


@pytest.fixture
def release_files(tmp_path):
    for suffix in (".py", ".json"):
        source = RELEASE_OUTPUT / f"test_four_packages{suffix}"
        shutil.copy(source, tmp_path / f"t{suffix}")
    return read_directory(tmp_path)


@requires_r
@pytest.mark.usefixtures("stub_spatialnp")
@pytest.mark.parametrize(
    "code", ["read.csv('absent.csv')", "SpatialNP::SSCov(my.x); stop()", "1"]
)
def test_incomplete_audit_keeps_the_saved_calls(
    code, run_audit, release_files, tmp_path
):
    options = ["--write", "t.py", "--emit-python", "port.py"]
    status, report, _ = run_audit(code, options=options)
    assert status == 2
    assert "t.py was not written" in report
    (tmp_path / "my analysis.R").unlink()
    assert read_directory(tmp_path) == release_files


@requires_r
@pytest.mark.usefixtures("stub_spatialnp", "release_files")
def test_complete_audit_replaces_the_files_of_the_release(run_audit, tmp_path):
    (tmp_path / "audit.xml").write_text(
        "<?xml version='1.0' encoding='utf-8'?>\n"
        '<testsuite name="rbridge audit" tests="0" />'
    )
    options = ["--write", "t.py", "--junit", "audit.xml"]
    assert run_audit("SpatialNP::SSCov(my.x)", options=options)[0] == 0
    assert len(rbridge.load_calls(tmp_path / "t.json")) == 1
    assert 'tests="1"' in (tmp_path / "audit.xml").read_text()


@pytest.mark.parametrize(
    ("option", "argument", "existing_name", "text"),
    [
        ("--write", "t.py", "t.py", "x = 1"),
        ("--write", "t.py", "t.json", '{"calls": []}'),
        ("--write", "t.py", "t.json", '{"format": "rbridge-calls", "version": 2}'),
        ("--junit", "t.xml", "t.xml", '<testsuite name="pytest" />'),
        ("--emit-python", "p.py", "p.py", "x = 1"),
        ("--emit-python", "p.py", "p_data/manifest.json", "{}"),
        ("--junit", "t.xml", "t.xml/file", "t.xml is a directory"),
    ],
)
def test_unrelated_file_is_not_overwritten(
    option, argument, existing_name, text, script, tmp_path, capsys
):
    path = tmp_path / existing_name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    before = read_directory(tmp_path)
    assert main(["audit", option, argument, script]) == 2
    assert existing_name.partition("/")[0] in capsys.readouterr().err
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize(
    "options",
    [
        ["--write", "t.py", "--emit-python", "t.py"],
        ["--write", "t.py", "--junit", "t.json"],
        ["--junit", "a.R"],
    ],
)
def test_one_path_cannot_serve_two_purposes(options, script, capsys):
    assert main(["audit", *options, script]) == 2
    assert "two purposes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.R --strict --write t.py", "--strict comes after the script"),
        ("a.R data.csv --junit=t.xml", "--junit comes after the script"),
        ("a.R --emit t.py", "--emit comes after the script"),
        ("--write t.py --write u.py a.R", "--write can be given only once"),
        ("--rtol nan a.R", "must be positive and finite; got nan"),
        ("--timeout 0 a.R", "must be positive and finite; got 0"),
    ],
)
def test_option_is_never_ignored(arguments, message, script, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["audit", *arguments.split()])
    assert message in capsys.readouterr().err
    assert list(read_directory(tmp_path)) == [Path(script)]


@pytest.mark.parametrize("method", ["write_text", "replace"])
def test_io_error_leaves_every_file_unchanged(method, tmp_path, monkeypatch):
    paths = [tmp_path / name for name in ("new", "first", "obsolete", "last")]
    for path in paths[1:]:
        path.write_text("old")
    before = read_directory(tmp_path)
    original_method = getattr(Path, method)
    call_count = 0

    def fail_on_third_call(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_method(*args, **kwargs)

    monkeypatch.setattr(Path, method, fail_on_third_call)
    with pytest.raises(OutputError, match="last: No space"):
        replace_files(dict(zip(paths, ["new", "new", None, "new"], strict=True)))
    assert read_directory(tmp_path) == before


def test_replacement_preserves_links_and_permissions(tmp_path):
    target = tmp_path / "target"
    target.write_text("old")
    target.chmod(0o600)
    (tmp_path / "link").symlink_to(target)
    replace_files({tmp_path / "link": "new"})
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600
