"""Runs the `benday` command."""

import contextlib
import io
import shlex
import sys
from typing import NamedTuple
from unittest import mock

from benday.api.cli import main

IN_A_PROCESS = [sys.executable, "-m", "benday"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def benday_command(line):
    """In this process, which is quick. An exception that would print a traceback escapes."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["benday", *shlex.split(line)]),
        mock.patch.object(sys, "excepthook"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return Outcome(status, out.getvalue(), err.getvalue())
