"""Whether a framework is in use, and whether its version is one that the tests have run on."""

from __future__ import annotations

import importlib
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any


def imported(package: str) -> Any:
    """Return `package` if the program has finished importing it, and else None."""
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None)
    return None if getattr(spec, "_initializing", False) else module


def import_framework(package: str, title: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(
            f"this integration needs {title}, which cannot be imported ({error}). Install it with "
            f"`pip install hotscope[{package}]`"
        ) from error


def require_version(title: str, version: str, oldest: str) -> None:
    if _major_minor_patch(version) < _major_minor_patch(oldest):
        raise RuntimeError(
            f"hotscope needs {title} {oldest} or newer for this, and found {version}. "
            f"Nothing was changed; upgrade {title}"
        )


def _major_minor_patch(version: str) -> list[int]:
    import re

    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def is_tested(version: str, tested: Iterable[str]) -> bool:
    """A build's label, as in 2.13.0+cpu, does not count. A patch release or a nightly does."""
    return version.partition("+")[0] in tested


def failing(trials: Mapping[str, Callable[[], bool]]) -> list[str]:
    """Return the names of the trials that return False or raise."""
    failed = []
    for name, trial in trials.items():
        try:
            if not trial():
                failed.append(name)
        except Exception as error:
            failed.append(f"{name} ({type(error).__name__}: {str(error).partition(chr(10))[0]})")
    return failed


def require_trials(title: str, version: str, tested: Sequence[str], failed: list[str]) -> None:
    if failed:
        raise RuntimeError(
            f"hotscope has not been tested on {title} {version}, and a self-test found that these "
            f"features do not follow its variables: {'; '.join(failed)}. Use a tested version of "
            f"{title}, such as {tested[-1]}"
        )
