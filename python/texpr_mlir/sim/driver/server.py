"""Runs a child process on the stand-in driver, and answers its calls until it exits."""

import os
import selectors
import socket
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from texpr_mlir.sim.binaries import binary
from texpr_mlir.sim.driver.api import Driver

# `Request` and `Reply` in native/libcuda.c.
_REQUEST = struct.Struct("=32s3Q32Q")
_REPLY = struct.Struct("=4Q")
_LONGEST_SOCKET_DIRECTORY = 70  # A socket's whole path must fit in 108 bytes.


def serve(command: Sequence[str], new_driver: Callable[[], Driver], stdout: IO[bytes] | None = None) -> int:
    """Returns the child's `returncode`. It and each of its descendants that calls the driver get one of their own."""
    with ExitStack() as stack:
        parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_DIRECTORY else "/tmp"
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="texpr-", dir=parent))) / "driver"
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        listener.listen()
        search_path = filter(None, [str(binary("libcuda.so.1").parent), os.environ.get("LD_LIBRARY_PATH")])
        environment = os.environ | {"TEXPR_SIM_SOCKET": str(path), "LD_LIBRARY_PATH": ":".join(search_path)}
        child = subprocess.Popen(command, env=environment, stdout=stdout)
        exited, signal = (stack.enter_context(end) for end in socket.socketpair())

        def wait() -> None:
            child.wait()
            signal.send(b"\0")

        waiter = threading.Thread(target=wait, daemon=True)
        waiter.start()
        try:
            _answer_until(exited, listener, new_driver)
        finally:
            child.kill()  # It is still there only if the simulator was interrupted.
            waiter.join()
        return child.returncode


def _answer_until(exited: socket.socket, listener: socket.socket, new_driver: Callable[[], Driver]) -> None:
    drivers: dict[socket.socket, Driver] = {}
    with selectors.DefaultSelector() as selector:

        def hang_up(connection: socket.socket) -> None:
            selector.unregister(connection)
            connection.close()
            drivers.pop(connection).close()

        selector.register(exited, selectors.EVENT_READ, exited)
        selector.register(listener, selectors.EVENT_READ, listener)
        try:
            while exited not in (ready := [key.data for key, _ in selector.select()]):
                for each in ready:
                    if each is listener:
                        connection, _ = listener.accept()
                        drivers[connection] = new_driver()
                        selector.register(connection, selectors.EVENT_READ, connection)
                    elif not _answer(each, drivers[each]):
                        hang_up(each)
        finally:
            for connection in list(drivers):
                hang_up(connection)


def _answer(connection: socket.socket, driver: Driver) -> bool:
    """Answers one request. False if the process has gone."""
    with suppress(ConnectionError):
        name, context, count, size_bytes, *words = _REQUEST.unpack(_receive(connection, _REQUEST.size))
        data = _receive(connection, size_bytes)
        status, results, reply = driver.answer(name.rstrip(b"\0").decode(), context, words[:count], data)
        connection.sendall(_REPLY.pack(status, len(reply), *(*results, 0, 0)[:2]) + reply)
        return True
    return False


def _receive(connection: socket.socket, size_bytes: int) -> bytes:
    data = bytearray(size_bytes)
    rest = memoryview(data)
    while rest:
        if not (received := connection.recv_into(rest)):
            raise ConnectionResetError
        rest = rest[received:]
    return bytes(data)
