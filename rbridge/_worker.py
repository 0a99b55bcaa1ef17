"""The process that embeds R. It runs as a script, to keep its imports small."""

import os
import pickle
import queue
import sys
import threading
from pathlib import Path
from typing import BinaryIO, TypeAlias

Node: TypeAlias = bytes | list["Node"]

PACKAGE_DIRECTORY = Path(__file__).parent
R_SOURCE_PATHS = [
    PACKAGE_DIRECTORY / "spatialnppy" / "R" / "wire.R",
    PACKAGE_DIRECTORY / "r" / "worker.R",
]


def read_requests(request_pipe: BinaryIO, requests: queue.Queue[Node]) -> None:
    """Queue requests. Exit when the parent closes the pipe, even if R is busy."""
    try:
        while True:
            requests.put(pickle.load(request_pipe))
    finally:
        os._exit(0)


def open_private_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes off stdin and stdout, so that R's I/O cannot corrupt them."""
    request_pipe = os.fdopen(os.dup(0), "rb")
    reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return request_pipe, reply_pipe


def send_reply(reply_pipe: BinaryIO, reply: object) -> None:
    pickle.dump(reply, reply_pipe)
    reply_pipe.flush()


def main() -> None:
    request_pipe, reply_pipe = open_private_pipes()

    from rpy2 import rinterface
    from rpy2.rinterface_lib import callbacks

    rinterface.initr(interactive=False)
    # Imported after R starts, because R may need a newer C++ runtime than NumPy loads.
    import numpy as np

    def convert_to_sexp(node: Node) -> object:
        if isinstance(node, list):
            return rinterface.ListSexpVector([convert_to_sexp(child) for child in node])
        if not node:
            return rinterface.ByteSexpVector(b"")
        return rinterface.ByteSexpVector.from_memoryview(memoryview(node))

    def convert_from_sexp(sexp: object) -> Node:
        if isinstance(sexp, rinterface.ListSexpVector):
            return [convert_from_sexp(child) for child in sexp]
        return np.asarray(sexp).tobytes()  # bytes() would copy element by element

    source = "\n".join(path.read_text(encoding="utf-8") for path in R_SOURCE_PATHS)
    handle_request = rinterface.evalr(
        f"local({{{source}}}, new.env(parent = baseenv()))"
    )
    stdout_chunks: list[str] = []
    stderr_chunks: list[str] = []
    callbacks.consolewrite_print = stdout_chunks.append
    callbacks.consolewrite_warnerror = stderr_chunks.append
    callbacks.consoleread = lambda prompt: "\n"

    requests: queue.Queue[Node] = queue.Queue()
    reader = threading.Thread(
        target=read_requests, args=(request_pipe, requests), daemon=True
    )
    reader.start()
    send_reply(reply_pipe, "ready")
    while True:
        reply = convert_from_sexp(handle_request(convert_to_sexp(requests.get())))
        send_reply(reply_pipe, (reply, "".join(stdout_chunks), "".join(stderr_chunks)))
        stdout_chunks.clear()
        stderr_chunks.clear()


if __name__ == "__main__":
    try:
        main()
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(1)  # a normal exit would block on the reader thread's lock on its pipe
