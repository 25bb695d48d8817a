"""The real command in a child process that a test can kill."""

import os
import resource
import sys

from tarebook.cli.main import main


def start(arguments, most_bytes=None):
    """The real command in a child that is forked, so that its life is all work and no imports."""
    if child := os.fork():
        return child
    code = 99
    try:
        if most_bytes:
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        sys.argv = ["tarebook", *arguments.split()]
        main()
    except SystemExit as stop:
        code = int(bool(stop.code))
    finally:
        os._exit(code)


def wait(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
