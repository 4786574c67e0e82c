"""Calling functions in a child process, which can be killed.

A student's kernel needs such a process for two reasons. After a kernel has used an invalid address,
its process can never use CUDA again. And a kernel that is running cannot be interrupted.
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
    """The function raised an error, or the process died. In both cases the process has ended."""


class Child:
    """A child process. It starts at the first call, and again after `close` or any failure."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        #: The start of what the last call printed, from Python, C or a kernel.
        self.printed = ""

    def call(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call an importable function in the child process, and return its result.

        Raises TimeoutError if the call takes longer than `seconds`.
        """
        try:
            process = self.process or self._start()
            assert process.stdin
            self._output.seek(0)
            self._output.truncate()
            with suppress(OSError):  # If the process has died, the reading thread reports that.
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
        except BaseException:  # This includes KeyboardInterrupt.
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
    # The input ends when the parent dies. This process then exits, even while a kernel is running.
    reading = sys.stdin.buffer, calls, lambda _: os._exit(1)
    threading.Thread(target=_receive, args=reading, daemon=True).start()
    while True:
        function, arguments = calls.get()
        try:
            _send(replies, (True, function(*arguments)))
        except Exception as error:
            _send(replies, (False, first_line(error)))
