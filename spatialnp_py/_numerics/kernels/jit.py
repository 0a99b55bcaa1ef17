"""Kernels run uncompiled until a background process has compiled them.

A call therefore waits for the compiler only if that is faster than continuing, if
`mode` is "always", or if no background process can deliver the code through numba's
cache.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, update_wrapper
from importlib import import_module, resources
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar, cast

import numpy as np

from ... import _tolerances

_AnyFunction: TypeAlias = Callable[..., object]
Function = TypeVar("Function", bound=_AnyFunction)

MODES = ("auto", "always", "never")
mode = os.environ.get("SPATIALNP_PY_COMPILE") or "auto"
if mode not in MODES:
    raise ValueError(f"SPATIALNP_PY_COMPILE must be one of {MODES}; got {mode!r}.")
if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
    mode = "never"

# Seconds of uncompiled work in all kernels that justify loading cached code.
LOAD_SECONDS = 1.0
# Seconds of uncompiled work in one kernel that justify compiling it: in the background,
# in this process if there is no cache, and in this process if the background failed.
BACKGROUND_COMPILE_SECONDS = 0.3
UNCACHED_COMPILE_SECONDS = 4.0
BACKGROUND_TIMEOUT_SECONDS = 120.0
# Expected seconds of one uncompiled pass that justify waiting for a short compilation.
IMMEDIATE_COMPILE_SECONDS = 1.0
_CACHE_POLL_SECONDS = 0.05
_UNCOMPILED_FILES = ("__init__.py", "batched.py", "definitions.py", "jit.py")
_COMPILER_SCRIPT = """
import os, pickle, sys
if os.name == "posix":
    os.nice(int(sys.argv[1]))
kernel, signature = pickle.load(sys.stdin.buffer)
kernel.get_dispatcher().compile(signature)
"""

# Kernels allocate nothing, so `_nrt=False` can disable reference counting of arrays.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
# The fast-math flags of LLVM that let it vectorise sums and fuse products.
_REORDERING_FLAGS = {"reassoc", "contract", "nsz"}

_uncompiled_seconds = 0.0  # spent so far, or expected
_job_seconds = 0.0  # expected of the latest job, if it runs uncompiled
# (function that kernels call, function to compile in its place, extra numba options)
_pending_overloads: list[tuple[_AnyFunction, _AnyFunction, dict[str, object]]] = []
_lock = threading.RLock()
_is_in_fallback = ContextVar("is_in_fallback", default=False)


def record_expected_runtime(seconds: float) -> None:
    """Record a job's uncompiled run time, so that a large job loads the cache."""
    global _job_seconds, _uncompiled_seconds
    _job_seconds = seconds
    _uncompiled_seconds = max(_uncompiled_seconds, seconds)


class Kernel:
    """A callable that switches from `fallback` to the compiled `source` function."""

    def __init__(
        self,
        source: _AnyFunction,
        fallback: _AnyFunction,
        compiles_quickly: bool = False,
    ) -> None:
        update_wrapper(self, source)
        self._source = source
        self._fallback = fallback
        self._compiles_quickly = compiles_quickly
        self._name = source.__qualname__
        self._dispatcher: Any = None  # numba has no type annotations
        self._uses_compiled = False
        self._fallback_seconds = 0.0
        self._next_poll_time = 0.0

    def __reduce__(self) -> str:
        return self._name

    def __call__(self, *arguments: object) -> object:
        if mode == "never" or not (
            self._uses_compiled or self._try_enable_compiled(arguments)
        ):
            return self._run_fallback(arguments)
        try:
            return self._dispatcher(*arguments)
        except Exception as error:
            if isinstance(error, import_module("numba").NumbaError):
                raise
            # Kernels raise no exceptions, so assume that the cache is corrupt.
            for path in self._list_cache_files("*", "nb?"):
                path.unlink(missing_ok=True)
            return self._dispatcher(*arguments)

    def _run_fallback(self, arguments: tuple[object, ...]) -> object:
        """Run uncompiled. The time counts for the outermost kernel only."""
        global _uncompiled_seconds
        if _is_in_fallback.get():
            return self._fallback(*arguments)
        start_time = time.thread_time()
        token = _is_in_fallback.set(True)
        try:
            with np.errstate(all="ignore"):
                return self._fallback(*arguments)
        finally:
            _is_in_fallback.reset(token)
            elapsed = time.thread_time() - start_time
            self._fallback_seconds += elapsed
            _uncompiled_seconds += elapsed

    def _try_enable_compiled(self, arguments: tuple[object, ...]) -> bool:
        """Switch to compiled code if it is cached, or else have it compiled."""
        if mode == "auto" and (
            _uncompiled_seconds < LOAD_SECONDS
            or time.monotonic() < self._next_poll_time
        ):
            return False
        with _lock:
            import numba

            if numba.config.DISABLE_JIT:
                return False
            self.get_dispatcher()
            cache_directory = self._dispatcher.stats.cache_path
            max_fallback_seconds = UNCACHED_COMPILE_SECONDS
            if cache_directory and not getattr(sys, "frozen", False):
                max_fallback_seconds = BACKGROUND_TIMEOUT_SECONDS
            if self._dispatcher.signatures or self._list_cache_files(self._name, "nbc"):
                self._uses_compiled = True
            elif (
                mode == "always"
                or self._fallback_seconds > max_fallback_seconds
                or (self._compiles_quickly and _job_seconds > IMMEDIATE_COMPILE_SECONDS)
            ):
                _print_compile_notice()
                self._uses_compiled = True
            elif (
                max_fallback_seconds == BACKGROUND_TIMEOUT_SECONDS
                and self._fallback_seconds > BACKGROUND_COMPILE_SECONDS
            ):
                self._start_background_compiler(Path(cache_directory), arguments)
            self._next_poll_time = time.monotonic() + _CACHE_POLL_SECONDS
        return self._uses_compiled

    def _start_background_compiler(
        self, cache_directory: Path, arguments: tuple[object, ...]
    ) -> None:
        """Compile into the cache in a process that may outlive this one.

        A thread would compete for the GIL. The marker file keeps concurrent and
        consecutive scripts from compiling the same kernel.
        """
        import numba

        marker = cache_directory / f"{self._source.__qualname__}.started"
        start_time = marker.stat().st_mtime if marker.exists() else 0.0
        if time.time() - start_time < BACKGROUND_TIMEOUT_SECONDS:
            return
        request = pickle.dumps((self, tuple(map(numba.typeof, arguments))))
        # A long job uses every core, so the compiler must yield to it.
        niceness = 10 if _job_seconds > IMMEDIATE_COMPILE_SECONDS else 0
        with suppress(OSError):  # the kernel is compiled here after the timeout
            cache_directory.mkdir(parents=True, exist_ok=True)
            marker.touch()
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _COMPILER_SCRIPT, str(niceness)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,  # a new session would escape the niceness on Linux
            )
            with cast(IO[bytes], process.stdin) as pipe:
                pipe.write(request)
            threading.Thread(target=process.wait, daemon=True).start()

    def get_dispatcher(self) -> object:
        """Return numba's dispatcher, which compiles or loads on its first call."""
        _register_pending_overloads()
        if self._dispatcher is None:
            import numba

            # numba invalidates its cache only when the kernel's own file changes.
            self._source.__qualname__ = f"{self._name}_{_compute_source_checksum()}"
            try:
                self._dispatcher = numba.njit(self._source, cache=True, **OPTIONS)
            except RuntimeError:  # no cache directory is writable
                self._dispatcher = numba.njit(self._source, **OPTIONS)
        return self._dispatcher

    def _list_cache_files(self, name_pattern: str, suffix: str) -> list[Path]:
        cache_directory = self._dispatcher.stats.cache_path
        if not cache_directory:
            return []
        pattern = f"*.{name_pattern}_{_compute_source_checksum()}-*.{suffix}"
        return list(Path(cache_directory).glob(pattern))


@cache
def _print_compile_notice() -> None:
    if "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
        print(
            "spatialnp_py is compiling its kernels. This takes some seconds, once.",
            file=sys.stderr,
        )


@cache
def _compute_source_checksum() -> str:
    """Return a checksum of the source and the versions that compiled code needs."""
    import numba

    package = resources.files(__name__.partition(".")[0])
    numerics = package / "_numerics"
    files = [numerics / "equations.py", *(numerics / "kernels").iterdir()]
    sources = sorted(
        file.read_bytes()
        for file in files
        if file.name.endswith(".py") and file.name not in _UNCOMPILED_FILES
    )
    source = b"".join(sources)
    # numba compiles the values of global constants into the code.
    constants = [
        value
        for name, value in vars(_tolerances).items()
        if name.isupper() and name.encode() in source
    ]
    context = (constants, OPTIONS, numba.__version__, sys.version_info[:2])
    return f"{zlib.crc32(source + repr(context).encode()):x}"


@cache
def _register_numba_types() -> None:
    """Make calls from one kernel to another compilable."""
    import numba
    from numba.extending import typeof_impl

    typeof_impl.register(Kernel)(lambda value, _: numba.typeof(value.get_dispatcher()))


def _register_pending_overloads() -> None:
    from numba.extending import overload

    _register_numba_types()
    while _pending_overloads:
        called, source, options = _pending_overloads.pop()
        register = overload(called, jit_options=OPTIONS | options, strict=False)
        register(_make_overload_selector(source))


def _make_overload_selector(source: _AnyFunction) -> _AnyFunction:
    """Return a numba overload that selects `source` for all argument types."""
    return lambda *_: source


def kernel(function: Function) -> Function:
    """Decorate a compiled function that Python calls, with positional arguments."""
    return cast(Function, Kernel(function, function))


def kernel_for(
    fallback: _AnyFunction, *, compiles_quickly: bool = False
) -> Callable[[Function], Function]:
    """Like `kernel`, but run the NumPy function `fallback` until it is compiled.

    If it `compiles_quickly`, in a few seconds, a long job waits for the compiler.
    """

    def wrap_function(function: Function) -> Function:
        return cast(Function, Kernel(function, fallback, compiles_quickly))

    return wrap_function


def _make_registrar(fastmath: set[str]) -> Callable[[Function], Function]:
    def register_function(function: Function) -> Function:
        _pending_overloads.append((function, function, {"fastmath": fastmath or False}))
        return function

    return register_function


# Decorators of functions that are compiled only as part of the kernels that call them.
# Each allows the compiler more than the last: to fuse products with sums, to reorder
# sums so that they are vectorised, and to use the processor's estimate of a root.
register_jitable = _make_registrar(set())
register_contracted = _make_registrar({"contract"})
register_reordered = _make_registrar(_REORDERING_FLAGS)
register_approximate = _make_registrar(_REORDERING_FLAGS | {"afn", "arcp"})


def register_jitable_for(
    fallback: _AnyFunction, *, reorder_sums: bool = False
) -> Callable[[Function], Function]:
    """Like `register_jitable`, but uncompiled callers run `fallback`.

    With `reorder_sums`, the compiler may reassociate sums in order to vectorise them.
    """

    def register_function(function: Function) -> Function:
        fastmath = _REORDERING_FLAGS if reorder_sums else False
        _pending_overloads.append((fallback, function, {"fastmath": fastmath}))
        return cast(Function, fallback)

    return register_function
