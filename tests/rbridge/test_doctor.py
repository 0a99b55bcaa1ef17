import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import rbridge
from rbridge import _doctor
from rbridge.__main__ import main


def test_missing_r_is_reported(monkeypatch, tmp_path, capsys):
    monkeypatch.delenv("R_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["doctor"]) == 1
    assert "no working R" in capsys.readouterr().out


def test_invalid_r_home_is_reported(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("R_HOME", str(tmp_path))
    assert main(["doctor"]) == 1
    assert "which holds no R" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("r_version", "rpy2_version", "message", "fix_command"),
    [
        ("4.2.2", None, "not installed", "rpy2==3.6.6 rpy2-rinterface==3.6.5"),
        ("4.5.1", None, "not installed", "rpy2==3.6.6 rpy2-rinterface==3.6.5"),
        ("4.4.3", "3.6.7", "needs R 4.5", "rpy2==3.6.6 rpy2-rinterface==3.6.5"),
        ("4.10.0", "3.6.7", "undefined symbol", "rpy2==3.6.6 rpy2-rinterface==3.6.5"),
    ],
)
def test_incompatible_rpy2_gets_an_install_command(
    monkeypatch, r_version, rpy2_version, message, fix_command
):
    def raise_unavailable():
        raise rbridge.RUnavailableError("undefined symbol")

    monkeypatch.setattr(_doctor, "_get_installed_version", lambda name: rpy2_version)
    monkeypatch.setattr(_doctor, "versions", raise_unavailable)
    monkeypatch.setattr(_doctor, "_is_windows", lambda: False)
    diagnostic = _doctor._diagnose_rpy2(r_version)
    assert message in diagnostic.message
    assert diagnostic.fix_command.endswith(fix_command)


def test_windows_gets_powershell_commands(monkeypatch, tmp_path):
    monkeypatch.setattr(_doctor, "_is_windows", lambda: True)
    monkeypatch.setattr(_doctor, "_get_installed_version", lambda name: None)
    monkeypatch.setattr(_doctor.sys, "executable", r"C:\O'Neil x\python.exe")
    assert _doctor._diagnose_rpy2("4.5.1").fix_command == (
        r"$env:RPY2_CFFI_MODE = 'ABI'; & 'C:\O''Neil x\python.exe' "
        "'-m' 'pip' 'install' '--force-reinstall' "
        "'rpy2==3.6.6' 'rpy2-rinterface==3.6.5'"
    )
    monkeypatch.setenv("R_HOME", str(tmp_path))
    assert "in PowerShell: Remove-Item Env:R_HOME" in str(
        next(_doctor.diagnose_installation())
    )


def test_windows_finds_r_in_the_registry(monkeypatch, tmp_path):
    def open_key(hive, path):
        if (hive, path) != ("machine", r"Software\R-core\R"):
            raise FileNotFoundError
        return nullcontext({"InstallPath": (str(tmp_path), 1)})

    registry = SimpleNamespace(
        HKEY_CURRENT_USER="user",
        HKEY_LOCAL_MACHINE="machine",
        OpenKey=open_key,
        QueryValueEx=dict.get,
    )
    monkeypatch.setitem(sys.modules, "winreg", registry)
    monkeypatch.setattr(_doctor, "_is_windows", lambda: True)
    monkeypatch.setattr(_doctor.shutil, "which", lambda name, path=None: path)
    monkeypatch.delenv("R_HOME", raising=False)
    assert _doctor.find_rscript() == str(tmp_path / "bin")


@pytest.mark.requires_r("base")
def test_doctor_reports_the_installed_versions(capsys):
    versions = rbridge.versions("SpatialNP")
    assert main(["doctor"]) == (0 if versions["SpatialNP"] else 1)
    output = capsys.readouterr().out
    assert f"runs R {versions['R']}" in output
    assert (versions["SpatialNP"] or 'install.packages("SpatialNP"') in output
