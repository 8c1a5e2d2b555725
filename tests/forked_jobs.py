"""A Python whose untimed jobs are forked from a process that has imported the libraries already.

Importing takes most of such a job's time. mkscale itself is imported afresh for each job, and any
other command, such as a cell's, gets a real interpreter.
"""

import json
import os
import socket
import sys

LIBRARIES = ["matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf", "filelock"]
LIBRARIES += [
    "matplotlib.figure",
    "pandas",
    "scipy.linalg",
    "scipy.optimize",
    "scipy.stats",
    "zarr",
]
SCRIPT = """#!/bin/sh
case "$2" in
*.run_cell | *.check_node) ;;
mkscale.study.jobs.*) exec {python} -IS {file} ask {address} "$@" ;;
esac
exec {python} "$@"
"""


def ask(address, *arguments):
    """Hand this process's command, surroundings and streams to the server, and end as the job."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [1, 2])
        server.sendall(json.dumps([arguments[1:], os.getcwd(), dict(os.environ)]).encode())  # noqa: PTH109
        server.shutdown(socket.SHUT_WR)
        sys.exit(int(server.recv(16) or 1))


def serve(address):
    """Fork for each request, until the process that started this one closes its input."""
    import importlib
    import select
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    print("listening", flush=True)
    for name in LIBRARIES:
        importlib.import_module(name)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                client.sendall(str(_run_job(client)).encode())
                os._exit(0)


def _run_job(client):
    import runpy
    import traceback

    for stream, received in enumerate(socket.recv_fds(client, 1, 2)[1], start=1):
        os.dup2(received, stream)
    sys.argv, folder, environment = json.load(client.makefile())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        print(end.code, file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
    return 0


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
