"""Where the report goes. It lands in no file that the program has a use for."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

_LARGEST_REPORT = 100_000_000


class Stream:
    """A standard stream as it was at the start. The program may close or redirect its own."""

    def __init__(self, descriptor: int) -> None:
        self._descriptors: list[int] = []
        with suppress(OSError):
            self._status = os.fstat(descriptor)
            self._descriptors = [os.dup(descriptor), descriptor]

    def write(self, text: str) -> None:
        for descriptor in self._descriptors:
            with suppress(OSError):
                # The program may have closed ours too, and opened a file under that number.
                if os.path.samestat(os.fstat(descriptor), self._status):
                    with open(descriptor, "w", errors="backslashreplace", closefd=False) as file:
                        file.write(text)
                    return


class ReportFile:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    def write(self, text: str) -> None:
        """Raises `OSError`, and changes nothing, if the file holds something else."""
        if os.path.isfile(self.path) and os.path.getsize(self.path) and not self._has_report():
            raise FileExistsError(f"--json would overwrite {self.path}, which is not a report")
        with open(self.path, "w", encoding="utf-8") as file:
            file.write(text)

    def _has_report(self) -> bool:
        with open(self.path, "rb") as file, suppress(ValueError):
            data = json.loads(file.read(_LARGEST_REPORT))
            return type(data) is dict and {"version", "findings", "notes", "errors"} <= data.keys()
        return False


def as_json(report: dict[str, Any]) -> str:
    return json.dumps(report, indent=2) + "\n"
