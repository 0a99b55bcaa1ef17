"""Checks of the R installation, each with the command that fixes a failure."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata

from rbridge._session import RError, versions

_R_INSTALL_COMMANDS = {
    "darwin": "brew install r",
    "linux": "sudo apt-get install r-base-core r-base-dev",
    "win32": "winget install RProject.R",
}
_OPTIONAL_PACKAGES = ["MNM", "ICSNP", "ICS"]
# From this version on, rpy2-rinterface imports symbols that were added in R 4.5.
_FIRST_RINTERFACE_FOR_R_4_5 = (3, 6, 6)
_RPY2_REQUIREMENTS = ["rpy2==3.6.6", "rpy2-rinterface==3.6.5"]  # for R 4.2 to 4.6
_RSCRIPT_TIMEOUT = 60


@dataclass(frozen=True)
class Diagnostic:
    """The result of one check. `fix_command` is None if it passed."""

    message: str
    fix_command: str | None = None

    def __str__(self) -> str:
        if self.fix_command is None:
            return f"ok       {self.message}"
        prompt = "in PowerShell" if _is_windows() else "run"
        return f"PROBLEM  {self.message}\n         {prompt}: {self.fix_command}"


def _is_windows() -> bool:
    return sys.platform == "win32"


def _format_shell_command(argv: list[str], **environment: str) -> str:
    """Quote a command for PowerShell on Windows, and otherwise for a POSIX shell."""
    if _is_windows():
        assignments = [
            f"$env:{name} = '{value}';" for name, value in environment.items()
        ]
        quoted_argv = ["'" + argument.replace("'", "''") + "'" for argument in argv]
        return " ".join([*assignments, "&", *quoted_argv])
    assignments = [f"{name}={value}" for name, value in environment.items()]
    return " ".join([*assignments, shlex.join(argv)])


def _read_r_home_from_registry() -> str | None:
    """Return the directory that R's Windows installer records; it leaves PATH alone."""
    winreg = import_module("winreg")
    for hive in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
        with suppress(OSError), winreg.OpenKey(hive, r"Software\R-core\R") as key:
            return str(winreg.QueryValueEx(key, "InstallPath")[0])
    return None


def find_rscript() -> str | None:
    """Return the Rscript that rpy2 would use: R_HOME's, PATH's or the registry's."""
    r_home = os.environ.get("R_HOME")
    if not r_home and _is_windows() and not shutil.which("Rscript"):
        r_home = _read_r_home_from_registry()
    if r_home:
        return shutil.which("Rscript", path=os.path.join(r_home, "bin"))
    return shutil.which("Rscript")


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _get_installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _evaluate_with_rscript(rscript: str, expression: str) -> str | None:
    """Return the value of `expression` as text, or None if R fails."""
    process = subprocess.run(
        [rscript, "-e", f"cat('\\n', {expression})"],
        capture_output=True,
        text=True,
        timeout=_RSCRIPT_TIMEOUT,
    )
    if process.returncode:
        return None
    return process.stdout.splitlines()[-1].strip()  # a profile may print before it


def diagnose_installation() -> Iterator[Diagnostic]:
    """Check R, rpy2, their compatibility and the R packages."""
    rscript = find_rscript()
    r_home = os.environ.get("R_HOME")
    if rscript is None and r_home:
        unset_command = "Remove-Item Env:R_HOME" if _is_windows() else "unset R_HOME"
        yield Diagnostic(f"R_HOME is {r_home}, which holds no R", unset_command)
        return
    r_version = rscript and _evaluate_with_rscript(rscript, "format(getRversion())")
    if not rscript or not r_version:
        command = _R_INSTALL_COMMANDS.get(sys.platform, _R_INSTALL_COMMANDS["linux"])
        yield Diagnostic("no working R is on the PATH", command)
        return
    yield Diagnostic(f"R {r_version} ({rscript})")
    yield _diagnose_rpy2(r_version)
    yield _diagnose_spatialnp(rscript)
    for package in _OPTIONAL_PACKAGES:
        expression = f"packageDescription('{package}')$Version"
        version = _evaluate_with_rscript(rscript, expression)
        if version:
            yield Diagnostic(f"{package} {version}")
        else:
            yield Diagnostic(f"{package} is absent; only its own calls need it")


def _diagnose_rpy2(r_version: str) -> Diagnostic:
    pip_argv = [sys.executable, "-m", "pip", "install", "--force-reinstall"]
    install_command = _format_shell_command(
        pip_argv + _RPY2_REQUIREMENTS, RPY2_CFFI_MODE="ABI"
    )
    rpy2_version = _get_installed_version("rpy2")
    if rpy2_version is None:
        return Diagnostic("rpy2 is not installed", install_command)
    try:
        versions()
    except RError as error:
        rinterface_version = _get_installed_version("rpy2-rinterface") or "0"
        needs_r_4_5 = _parse_version(rinterface_version) >= _FIRST_RINTERFACE_FOR_R_4_5
        if needs_r_4_5 and _parse_version(r_version) < (4, 5):
            cause = f"rpy2-rinterface {rinterface_version} needs R 4.5, not {r_version}"
        else:
            cause = str(error).splitlines()[0]
        return Diagnostic(cause, install_command)
    return Diagnostic(f"rpy2 {rpy2_version} runs R {r_version}")


def _diagnose_spatialnp(rscript: str) -> Diagnostic:
    version = _evaluate_with_rscript(rscript, "getNamespaceVersion('SpatialNP')")
    if version:
        return Diagnostic(f"SpatialNP {version}")
    code = 'install.packages("SpatialNP", repos = "https://cloud.r-project.org")'
    if _is_windows():  # PowerShell drops double quotes
        code = code.replace('"', "'")
    install_command = _format_shell_command([rscript, "-e", code])
    return Diagnostic("R has no SpatialNP", install_command)
