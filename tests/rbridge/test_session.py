import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rbridge

requires_r = pytest.mark.requires_r("base")
# Minutes inside LAPACK, where R checks neither interrupts nor time limits.
UNINTERRUPTIBLE_CODE = "svd(matrix(runif(16e6), 4000))"


def run_python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_import_succeeds_without_rpy2_and_error_names_the_doctor():
    process = run_python(
        "import sys; sys.modules['rpy2'] = None\n"
        "import rbridge; print(rbridge.available()); rbridge.call('sum', 1)"
    )
    assert process.stdout == "False\n"
    assert "RUnavailableError: rpy2 is not installed" in process.stderr
    assert "python -m rbridge doctor" in process.stderr


@requires_r
def test_missing_r_raises_unavailable_error(tmp_path):
    env = {**os.environ, "R_HOME": str(tmp_path)}
    process = run_python("import rbridge; rbridge.call('sum', 1)", env=env)
    assert "RUnavailableError: rpy2 could not start R" in process.stderr


@requires_r
def test_worker_is_reused_and_keeps_no_variables():
    worker_pid = rbridge.evaluate("kept <- 1; Sys.getpid()")
    assert rbridge.call("Sys.getpid") == worker_pid != os.getpid()
    assert rbridge.call("exists", "kept") is False


@requires_r
def test_error_leaves_the_worker_running():
    worker = rbridge.call("Sys.getpid")
    with pytest.raises(rbridge.RError, match="singular"):
        rbridge.call("solve", [[1, 1], [1, 1]])
    with pytest.raises(rbridge.RError, match="no package called"):
        rbridge.call("notapackage::f")
    assert rbridge.call("Sys.getpid") == worker


@requires_r
def test_warning_points_at_the_caller_and_is_not_printed(capfd):
    with pytest.warns(rbridge.RWarning, match="NaNs produced") as caught:
        rbridge.call("sqrt", -1)
    assert caught[0].filename == __file__
    assert capfd.readouterr() == ("", "")


@requires_r
def test_r_output_is_written_to_python_streams(capsys):
    rbridge.evaluate('cat("out"); message("err"); system("echo stray"); 1')
    assert capsys.readouterr() == ("out", "err\n")


@requires_r
def test_r_follows_the_working_directory(tmp_path, monkeypatch):
    rbridge.versions()
    monkeypatch.chdir(tmp_path)
    assert tmp_path.samefile(rbridge.call("getwd"))


@requires_r
def test_underscores_become_dots_only_for_dotted_arguments():
    assert rbridge.call("mean", [1.0, None], na_rm=True) == 1
    assert rbridge.call("list", a_b=1) == {"a_b": 1}


@requires_r
def test_timeout_stops_compiled_code():
    with pytest.raises(TimeoutError, match=r"1\.5 s"):
        rbridge.evaluate(UNINTERRUPTIBLE_CODE, timeout=1.5)
    assert rbridge.call("sum", 1, 2) == 3


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
def test_invalid_timeout_raises_value_error(timeout):
    with pytest.raises(ValueError, match="timeout"):
        rbridge.call("sum", timeout=timeout)


@requires_r
@pytest.mark.parametrize("code", ['q("no")', "tools::pskill(Sys.getpid(), 9)"])
def test_next_call_succeeds_after_a_crash(code):
    with pytest.raises(rbridge.RError, match="crashed or quit"):
        rbridge.evaluate(code)
    assert rbridge.call("sum", 1, 2) == 3


@requires_r
def test_keyboard_interrupt_restarts_the_worker():
    rbridge.versions()
    main_thread_id = threading.main_thread().ident
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, signal.pthread_kill, (main_thread_id, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        rbridge.evaluate(UNINTERRUPTIBLE_CODE)
    signal.signal(signal.SIGINT, previous_handler)
    assert rbridge.call("sum", 1, 2) == 3


@requires_r
def test_concurrent_threads_receive_matching_replies(X):
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda k: rbridge.call("sum", X * k), range(32)))
    assert sums == pytest.approx([X.sum() * k for k in range(32)])


@requires_r
def test_forked_child_starts_a_separate_worker(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys, rbridge\n"
        "worker = rbridge.call('Sys.getpid')\n"
        "if os.fork() == 0:\n"
        "    print(rbridge.call('Sys.getpid') != worker); sys.exit()\n"
        "os.wait()\n"
        "print(rbridge.call('Sys.getpid') == worker, 'rpy2' in sys.modules)\n"
    )
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    process = subprocess.run([sys.executable, script], capture_output=True, env=env)
    assert process.stdout.split() == [b"True", b"True", b"False"]
    assert list(tmp_path.iterdir()) == [script]  # no temporary directory is left


@requires_r
def test_busy_worker_exits_when_python_is_killed(tmp_path):
    heartbeat = tmp_path / "heartbeat"
    loop = "for (i in 1:600) { cat(1, file = f, append = TRUE); Sys.sleep(0.05) }"
    code = f"import rbridge, sys; rbridge.evaluate({loop!r}, dict(f=sys.argv[1]))"
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code, heartbeat], env=env) as parent:
        while not heartbeat.exists() and parent.poll() is None:
            time.sleep(0.05)
        parent.kill()
    time.sleep(0.5)
    heartbeat_text = heartbeat.read_text()
    time.sleep(0.3)
    assert heartbeat.read_text() == heartbeat_text


@requires_r
def test_versions_deduplicates_names_and_marks_missing_packages():
    versions = rbridge.versions("stats", "notapackage", "stats")
    assert versions == {
        "R": versions["stats"],
        "stats": versions["R"],
        "notapackage": None,
    }
