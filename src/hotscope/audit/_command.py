"""The command line, and the order of events in an audit."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import suppress
from typing import NoReturn

from . import _caches, _compilers, _findings, _getters, _imports, _program, _report, _values
from ._output import ReportFile, Stream, as_json

_USAGE = (
    "python -m hotscope.audit [--recompute] [--track MODULE:NAME]... [--ignore PATTERN]... "
    "[--strict] [--show-values] [--json FILE] (SCRIPT | -m MODULE) [ARG]..."
)
_TAKE_A_VALUE = "--track", "--ignore", "--json"


def _getter_name(text: str) -> tuple[str, str]:
    module, _, name = (part.strip() for part in text.partition(":"))
    if not all(word.isidentifier() for word in f"{module}.{name}".split(".")):
        raise argparse.ArgumentTypeError(f"{text!r} is not MODULE:NAME, such as dask.config:get")
    if module == "__main__":
        raise argparse.ArgumentTypeError("a getter must be in a module that the program imports")
    return module, name


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "hotscope.audit",
        _USAGE,
        "Run a program, and report which of its caches depend on state that is not in their keys.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--recompute",
        action="store_true",
        help="on some hits, call the function again in a child process and compare the results",
    )
    parser.add_argument(
        "--track",
        action="append",
        default=[],
        type=_getter_name,
        metavar="MODULE:NAME",
        help="watch this too: a function, Class.method, Class.property or an object of settings",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out the functions, files or state whose names match this glob",
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 for any finding")
    parser.add_argument(
        "--show-values", action="store_true", help="show strings and objects, secrets included"
    )
    parser.add_argument("--json", metavar="FILE", help="write a report here; - is standard output")
    return parser


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Return our own arguments, and the program's, which may look like ours."""
    i = 0
    while i < len(words) and words[i].startswith("-") and not words[i].startswith("-m"):
        if words[i] == "--":
            return words[:i], words[i + 1 :]
        i += 2 if words[i] in _TAKE_A_VALUE else 1
    return words[:i], words[i:]


class _Audit:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._process: int | None = os.getpid()
        self._stderr = Stream(2)
        self._json: Stream | ReportFile | None = None
        if options.json is not None:
            self._json = Stream(1) if options.json == "-" else ReportFile(options.json)

    def outdate_old_report(self) -> None:
        """A signal may end the program, and then no other report is written."""
        if isinstance(self._json, ReportFile) and not _is_device(self._json.path):
            self._json.write(as_json(_report.unfinished()))

    def report(self, has_failed: bool) -> int | None:
        """Return the exit status, unless it is to be the program's."""
        if os.getpid() != self._process:
            return None
        self._process, options = None, self._options
        _getters.note_what_was_not_seen(options.track)
        _program.note_child_processes(options.strict)
        report = _report.build(options.recompute)
        try:
            if self._json is not None:
                self._json.write(as_json(report))
        except OSError as error:
            report["errors"].append(str(error))
        self._stderr.write(_report.as_text(report) + "\n")
        kinds = {finding["kind"] for finding in report["findings"]}
        if report["errors"]:
            return 2
        return 1 if not has_failed and (kinds if options.strict else kinds - {"at risk"}) else None


def _is_device(path: str) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def main(path: list[str]) -> NoReturn:
    """`path` is what `sys.path` was as the command began."""
    parser = _parser()
    ours, theirs = _split(sys.argv[1:])
    options, unknown = parser.parse_known_args(ours)
    audit = _Audit(options)
    try:
        if options.json and os.path.realpath(options.json) in map(os.path.realpath, theirs[:1]):
            raise ValueError("--json would overwrite the script")
        audit.outdate_old_report()
        if unknown:
            raise ValueError(f"unrecognized arguments: {' '.join(unknown)}")
        if options.recompute:
            _caches.recompute_hits()
        program = _program.Program(theirs, path)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    _findings.ignored[:] = options.ignore
    _values.shows_all = options.show_values
    _imports.install()
    _caches.watch()
    _compilers.watch()
    try:
        _getters.watch(options.track)
    except SystemExit:
        parser.error(_findings.errors[0])

    def exit_at_once(status: int, /) -> NoReturn:
        stock_exit(audit.report(has_failed=status != 0) or status)

    stock_exit, os._exit = os._exit, exit_at_once  # type: ignore[assignment]
    failure = program.run()
    for stream in sys.stdout, sys.stderr:  # so that the report comes last
        with suppress(Exception):
            stream.flush()
    if status := audit.report(has_failed=failure is not None):
        sys.exit(status)
    _program.end_with(failure)
