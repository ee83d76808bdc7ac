"""The command line, and the order of events in an audit."""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import NoReturn

from . import _caches, _compilers, _findings, _getters, _imports, _program, _report

_USAGE = (
    "python -m hotscope.audit [--track MODULE:NAME]... [--ignore PATTERN]... [--strict] "
    "[--json FILE] (SCRIPT | -m MODULE) [ARG]..."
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
        "--track",
        action="append",
        default=[],
        type=_getter_name,
        metavar="MODULE:NAME",
        help="watch this getter too: a function, or Class.method, or Class.property",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out the functions, files or state whose names match this glob",
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 for any finding")
    parser.add_argument("--json", type=os.path.abspath, metavar="FILE", help="write a report here")
    return parser


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Return our own arguments, and the program's, which may look like ours."""
    i = 0
    while i < len(words) and words[i].startswith("-") and not words[i].startswith("-m"):
        if words[i] == "--":
            return words[:i], words[i + 1 :]
        i += 2 if words[i] in _TAKE_A_VALUE else 1
    return words[:i], words[i:]


def main() -> NoReturn:
    parser = _parser()
    ours, theirs = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    try:
        program = _program.Program(theirs)
        if options.json in map(os.path.abspath, theirs[:1]):
            raise ValueError("--json would overwrite the script")
        if options.json:
            open(options.json, "a").close()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    _findings.ignored[:] = options.ignore
    _imports.install()
    _caches.watch()
    _compilers.watch()

    process = os.getpid()
    # The program may close or redirect its own.
    stderr = open(os.dup(2), "w", errors="backslashreplace")  # noqa: SIM115
    try:
        _getters.watch(options.track)
    except SystemExit:
        parser.error(_findings.errors[0])
    failure = program.run()
    if os.getpid() == process:
        _getters.note_unseen_modules(options.track)
        report = _report.build([*_findings.notes, *program.notes()])
        with stderr:
            print(_report.as_text(report), file=stderr)
        if options.json:
            with open(options.json, "w", encoding="utf-8") as file:
                print(json.dumps(report, indent=2), file=file)
        if report["errors"]:
            sys.exit(2)
        kinds = {finding["kind"] for finding in report["findings"]}
        if failure is None and ("stale" in kinds or (kinds and options.strict)):
            sys.exit(1)
    _program.end_with(failure)
