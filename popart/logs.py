"""PopART's loggers, which `POPART_LOG_LEVEL` and `POPART_LOG_DEST` configure."""

import os
from datetime import datetime
from functools import partialmethod

LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERR", "CRITICAL", "OFF")

_levels: dict[str, str] = {}


def _write(line: str) -> None:
    destination = os.environ.get("POPART_LOG_DEST", "stderr")
    if destination in ("stdout", "stderr"):
        os.write(1 if destination == "stdout" else 2, line.encode())
        return
    with open(destination, "a", encoding="utf-8") as file:
        file.write(line)


class Logger:
    def __init__(self, name: str = "all") -> None:
        self._name = name

    def setLevel(self, level: str) -> None:
        """The logger "all" sets every other one too. An unknown level means "OFF"."""
        if self._name == "all":
            _levels.clear()
        _levels[self._name] = level

    def _log(self, level: str, message: str) -> None:
        least = _levels.get(self._name, _levels.get("all", os.getenv("POPART_LOG_LEVEL", "WARN")))
        if least in LEVELS and LEVELS.index(level) >= LEVELS.index(least):
            _write(f"{datetime.now().isoformat()} popart:{self._name} {level[0]}: {message}\n")

    debug = partialmethod(_log, "DEBUG")
    info = partialmethod(_log, "INFO")
    warn = partialmethod(_log, "WARN")
    error = partialmethod(_log, "ERR")
    critical = partialmethod(_log, "CRITICAL")


def getLogger(name: str = "all") -> Logger:
    return Logger(name)
