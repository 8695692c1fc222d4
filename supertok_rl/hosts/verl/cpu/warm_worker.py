"""Stands in for Python when Ray starts a worker, and has the fork server run it. A script with no imports of ours.

warm_worker.py SOCKET SCRIPT [ARGUMENTS...]
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        socket.send_fds(server, [b"\n"], [sys.stdout.fileno(), sys.stderr.fileno()])
        server.sendall(json.dumps({"argv": sys.argv[2:], "environ": dict(os.environ)}).encode() + b"\n")
        server.recv(1)  # Ray watches this process, so it lasts as long as the worker
