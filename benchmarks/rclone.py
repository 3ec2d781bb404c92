"""`rclone mount` over `rclone serve webdav`, with the same delay per request as our service."""

import os
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from select import select

from benchmarks.ours import ROUND_TRIP
from tests.support.mounts import wait_until

FOR_READS = [
    *("--vfs-cache-mode", "full", "--use-server-modtime", "--vfs-fast-fingerprint"),
    *("--dir-cache-time", "1h", "--attr-timeout", "1h", "--vfs-cache-max-age", "1h"),
]
FOR_WRITES = ["--vfs-cache-mode", "off", "--use-server-modtime", "--dir-cache-time", "1h"]


class _Delay(socketserver.BaseRequestHandler):
    """Relays one connection, pausing whenever the client begins to speak again."""

    def handle(self):
        client = self.request
        with socket.create_connection(self.server.upstream) as upstream, suppress(OSError):
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            speaker = upstream
            while ready := select([client, upstream], [], [], 300)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                if ready[0] is client and speaker is upstream:
                    time.sleep(ROUND_TRIP)
                speaker = ready[0]
                (upstream if speaker is client else client).sendall(data)


@contextmanager
def _rclone(folder, *arguments):
    command = ["rclone", "--config", os.devnull, "--cache-dir", folder / "cache", *arguments]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def _is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


@contextmanager
def mounted(folder, source, tuning):
    mountpoint = folder / "mount"
    mountpoint.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = reserved.getsockname()
    serve = ["serve", "webdav", source, "--addr", "{}:{}".format(*address)]
    with (
        _rclone(folder, *serve),
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Delay) as proxy,
    ):
        proxy.upstream, proxy.daemon_threads = address, True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        wait_until(lambda: _is_listening(address))
        url = "http://{}:{}".format(*proxy.server_address)
        try:
            with _rclone(folder, "mount", ":webdav:", mountpoint, "--webdav-url", url, *tuning):
                wait_until(mountpoint.is_mount)
                yield mountpoint
        finally:
            proxy.shutdown()
