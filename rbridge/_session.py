"""Calling R, in a worker process that can be killed even inside compiled code."""

import atexit
import contextlib
import math
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, cast

from rbridge._convert import Node, decode_value, encode_value
from rbridge._values import RTuple
from spatialnp_py._input.keywords import warn_at_caller

DEFAULT_TIMEOUT = 300.0
_START_TIMEOUT = 60.0
_DOCTOR_HINT = "Run `python -m rbridge doctor` for the command that fixes this."
_LOG_TAIL_LINE_COUNT = 3


class RError(RuntimeError):
    """R signalled an error, crashed or quit."""


class RUnavailableError(RError):
    """R could not be started."""


class RWarning(UserWarning):
    """A warning from R."""


class _Worker:
    """One R process, with a directory for its temporary files and its log."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="rbridge-"))
        self.log_path = self.directory / "log"
        environment = {
            "RPY2_CFFI_MODE": "ABI",  # needs no compiler, and works with any R version
            **os.environ,
            "TMPDIR": str(self.directory),
        }
        with self.log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("_worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=environment,
                start_new_session=True,  # only the parent receives Ctrl-C
            )
        self.request_pipe = cast(IO[bytes], self.process.stdin)
        self.reply_pipe = cast(IO[bytes], self.process.stdout)

    def wait_until_ready(self) -> None:
        with self._limit_time(_START_TIMEOUT):
            pickle.load(self.reply_pipe)

    def send_request(
        self, request: Node, timeout: float | None
    ) -> tuple[Node, str, str]:
        """Return the reply, and the text that R wrote to stdout and to stderr."""
        with self._limit_time(timeout):
            pickle.dump(request, self.request_pipe)
            self.request_pipe.flush()
            reply, stdout_text, stderr_text = pickle.load(self.reply_pipe)
        return reply, stdout_text, stderr_text

    @contextlib.contextmanager
    def _limit_time(self, timeout: float | None) -> Iterator[None]:
        """Kill R after `timeout` seconds, and report a broken pipe by its cause."""
        timed_out = threading.Event()

        def kill_process() -> None:
            timed_out.set()
            self.process.kill()

        interval = min(timeout or math.inf, threading.TIMEOUT_MAX)
        timer = threading.Timer(interval, kill_process)
        timer.daemon = True
        try:
            timer.start()
            yield
        except (EOFError, OSError, pickle.UnpicklingError):
            if timed_out.is_set():
                raise TimeoutError(
                    f"R did not reply within {timeout:g} s and was stopped. "
                    "Pass a larger timeout if the call is only slow."
                ) from None
            log_lines = self.log_path.read_text(errors="replace").strip().splitlines()
            log_tail = log_lines[-_LOG_TAIL_LINE_COUNT:]
            raise RError("\n".join(["R crashed or quit.", *log_tail])) from None
        finally:
            timer.cancel()

    def stop(self) -> None:
        # Leaving the block closes the pipes and reaps the process.
        with contextlib.suppress(BrokenPipeError), self.process:
            self.process.kill()
        shutil.rmtree(self.directory, ignore_errors=True)


class _Session:
    """Serializes access to one worker, and starts a new worker when necessary."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Drop the lock and the worker without stopping it, as a forked child must."""
        self.lock = threading.Lock()
        self.worker: _Worker | None = None

    def send_request(
        self, request: Node, timeout: float | None
    ) -> tuple[Node, str, str]:
        with self.lock:
            if self.worker and self.worker.process.poll() is not None:
                self.stop_worker()
            try:
                worker = self.worker or self._start_worker()
                return worker.send_request(request, timeout)
            except BaseException:  # includes Ctrl-C: a late reply must never be read
                self.stop_worker()
                raise

    def _start_worker(self) -> _Worker:
        if find_spec("rpy2") is None:
            raise RUnavailableError(f"rpy2 is not installed. {_DOCTOR_HINT}")
        self.worker = _Worker()
        try:
            self.worker.wait_until_ready()
        except (RError, TimeoutError) as error:
            cause = str(error).splitlines()[-1]
            raise RUnavailableError(
                f"rpy2 could not start R: {cause}\n{_DOCTOR_HINT}"
            ) from None
        return self.worker

    def stop_worker(self) -> None:
        worker = self.worker
        self.worker = None
        if worker:
            worker.stop()


_session = _Session()
atexit.register(_session.stop_worker)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_session.reset)


def _run_action(
    action: str, arguments: Mapping[str, object], timeout: float | None
) -> object:
    """Run an action of r/worker.R, and forward its output, warnings and error."""
    if timeout is not None and not timeout > 0:
        raise ValueError(
            f"timeout must be a positive number of seconds or None; got {timeout!r}."
        )
    request = {"action": action, "arguments": arguments, "directory": Path.cwd()}
    encoded_reply, stdout_text, stderr_text = _session.send_request(
        encode_value(request), timeout
    )
    sys.stdout.write(stdout_text)
    sys.stderr.write(stderr_text)
    reply = decode_value(encoded_reply)
    for message in reply["warnings"]:
        warn_at_caller(message, RWarning)
    if "error" in reply:
        raise RError(reply["error"])
    return reply["value"]


def call(
    function: str,
    /,
    *args: object,
    timeout: float | None = DEFAULT_TIMEOUT,
    **kwargs: object,
) -> Any:
    """Call an R function.

    Parameters
    ----------
    function : str
        ``"name"`` or ``"package::name"``.
    *args, **kwargs
        Its arguments. They are passed as values and never parsed as R code.
        ``cond_n`` stands for ``cond.n`` when R's function has that argument.
    timeout : float or None, default=300
        Time limit in seconds. None means no limit.

    Returns
    -------
    object
        R's result: a scalar, `RArray`, `RList`, DataFrame or Categorical.

    Raises
    ------
    RError
        If R signals an error, crashes or cannot be started.
    TimeoutError
        If `timeout` expires. The next call starts a new R process.

    Examples
    --------
    >>> rbridge.call("stats::median", [1.0, 2.0, np.nan, 9.0], na_rm=True)
    2.0
    """
    if not isinstance(function, str) or not function:
        raise TypeError(
            'function must be the name of an R function, such as "stats::cov"; '
            f"got {function!r}."
        )
    arguments = {
        "name": function,
        "values": RTuple((*args, *kwargs.values())),
        "keywords": [""] * len(args) + list(kwargs),
    }
    return _run_action("call", arguments, timeout)


def evaluate(
    code: str,
    values: Mapping[str, object] | None = None,
    *,
    packages: Iterable[str] = (),
    timeout: float | None = DEFAULT_TIMEOUT,
) -> Any:
    """Evaluate R code over named values.

    Parameters
    ----------
    code : str
        One or more R expressions. Their assignments last for this call only.
    values : mapping, optional
        The variables that `code` uses.
    packages : iterable of str, optional
        Packages to attach first.
    timeout : float or None, default=300
        Time limit in seconds. None means no limit.

    Returns
    -------
    object
        The last expression's value, converted as by `call`.

    Examples
    --------
    >>> rbridge.evaluate("sum(diag(X))", {"X": np.eye(3)})
    3.0
    """
    if isinstance(packages, str):
        packages = [packages]
    arguments = {"code": code, "values": dict(values or {}), "packages": list(packages)}
    return _run_action("evaluate", arguments, timeout)


def versions(*packages: str) -> dict[str, str | None]:
    """Return the versions of R and of `packages`; None for one that fails to load.

    Examples
    --------
    >>> rbridge.versions("notapackage")["notapackage"] is None
    True
    """
    version_by_name = evaluate(
        """
        get_version <- function(name) {
          if (requireNamespace(name, quietly = TRUE)) packageDescription(name)$Version
        }
        package_versions <- sapply(packages, get_version, simplify = FALSE)
        c(list(R = format(getRversion())), package_versions)
        """,
        {"packages": list(dict.fromkeys(packages))},
    )
    return dict(version_by_name)


def available(*packages: str) -> bool:
    """Return whether R starts and has all of `packages`.

    Examples
    --------
    >>> rbridge.available("notapackage")
    False
    """
    try:
        return all(versions(*packages).values())
    except RUnavailableError:
        return False


def shutdown() -> None:
    """Stop the worker. The next call starts a new one, with a new R session.

    Examples
    --------
    >>> rbridge.shutdown()
    """
    with _session.lock:
        _session.stop_worker()
