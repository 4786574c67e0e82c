"""Calling functions in another process, which can be killed. Run as a module, it is that process.

A wild pointer spoils a process's CUDA context for good, and a kernel cannot be interrupted.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from nabviz.errors import first_line

# "python -m" would run this module twice and warn, because nabviz.course has imported it already.
COMMAND = (sys.executable, "-P", "-u", "-c", f"from {__name__} import serve; serve()")


class ChildError(Exception):
    """The function raised, or the process died. Either way the process is gone."""


class Child:
    """The process starts with the first call, and anew after `close` or any failure."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        #: The start of what the last call printed, from Python, C or a kernel.
        self.printed = ""

    def call(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """Raises TimeoutError after `seconds`. The function must be importable."""
        try:
            process = self.process or self._start()
            assert process.stdin
            self._output.seek(0)
            self._output.truncate()
            with suppress(OSError):  # If it has died, the reader says so.
                _send(process.stdin, (function, arguments))
            try:
                reply = self._replies.get(timeout=seconds)
            except queue.Empty:
                raise TimeoutError from None
            finally:
                self._output.seek(0)
                self.printed = self._output.read(2000).decode(errors="replace")
            succeeded, value = reply or (False, f"the process ended with status {process.wait()}")
            if not succeeded:
                raise ChildError(value)
        except BaseException:  # An interrupt too.
            self.close()
            raise
        return value

    def close(self) -> None:
        if process := self.process:
            process.kill()
            self.process = None
            process.wait()
            with suppress(OSError):
                assert process.stdin
                process.stdin.close()
            self._output.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        reading = self.process.stdout, self._replies, lambda replies: replies.put(None)
        threading.Thread(target=_receive, args=reading, name="nabviz-child", daemon=True).start()
        return self.process


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _receive(pipe: IO[bytes], into: "queue.SimpleQueue[Any]", at_end: Callable[..., Any]) -> None:
    try:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                into.put(pickle.load(pipe))
    finally:
        at_end(into)


def serve() -> None:
    """Run in the child process: read calls from standard input, and answer each of them."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A kernel's printf must not land among the replies.
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    # The input ends when the parent dies, and this process follows it even in mid-kernel.
    reading = sys.stdin.buffer, calls, lambda _: os._exit(1)
    threading.Thread(target=_receive, args=reading, daemon=True).start()
    while True:
        function, arguments = calls.get()
        try:
            _send(replies, (True, function(*arguments)))
        except Exception as error:
            _send(replies, (False, first_line(error)))
