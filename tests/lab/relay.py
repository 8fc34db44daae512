"""A TCP relay on loopback that a test can cut, as a partition does: nothing passes, and nobody is told."""

import contextlib
import select
import socket
import threading


class Relay:
    def __init__(self, port):
        self._port, self.is_cut, self._closing = port, False, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        self._thread.join()

    def _run(self):
        far_ends, broken = {}, set()
        with self._listener, contextlib.ExitStack() as stack:
            while not self._closing:
                if self.is_cut:
                    broken.update(far_ends)
                    far_ends.clear()
                while broken and not self.is_cut:
                    broken.pop().close()
                for end in select.select([self._listener, *far_ends], [], [], 0.05)[0]:
                    if end is self._listener:
                        near = stack.enter_context(end.accept()[0])
                        far = stack.enter_context(socket.create_connection(("127.0.0.1", self._port)))
                        far_ends.update({near: far, far: near})
                    elif end in far_ends and not _pass_on(end, far_ends[end]):
                        far = far_ends.pop(end)
                        far_ends.pop(far).close()
                        far.close()


def _pass_on(source, target):
    with contextlib.suppress(OSError):
        if data := source.recv(1 << 16):
            target.sendall(data)
            return True
    return False
