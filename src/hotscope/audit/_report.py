"""The findings, as the data of the JSON file and as text."""

from __future__ import annotations

import itertools
from typing import Any

from . import _findings
from ._findings import CACHE, CHECKPOINT, JIT, PROPERTY, TF_FUNCTION, Finding, shown

VERSION = 1
_STATES_ON_A_LINE = 3

_REMEDIES = {
    CACHE: "use @hotscope.trace_cache in place of lru_cache",
    PROPERTY: "use @property over @hotscope.trace_cache(maxsize=None, weak=True)",
    JIT: "use hotscope.specialize(jax.jit), or hotscope.integrations.jax.follow() for variables",
    TF_FUNCTION: "use hotscope.specialize(tf.function), or "
    "hotscope.integrations.tensorflow.follow() for variables",
    CHECKPOINT: "call hotscope.integrations.torch.install(), which carries variables",
}


def build(notes: list[str]) -> dict[str, Any]:
    findings = list(_findings.found.items())
    stale = {key[1:] for key, finding in findings if finding.kind == "stale"}
    hiding = {key[1:] for key, finding in findings if finding.is_hiding}
    rows = [
        _row(finding, key[1:] in hiding)
        for key, finding in findings
        if finding.kind == "stale" or key[1:] not in stale
    ]
    rows.sort(key=lambda row: (row["kind"] != "stale", row["remedy"], row["file"], row["line"]))
    return {"version": VERSION, "findings": rows, "notes": notes, "errors": _findings.errors}


def _row(finding: Finding, is_hiding: bool) -> dict[str, Any]:
    site = finding.site
    remedy = _REMEDIES[site.cache]
    if getters := sorted(finding.getters):
        names = ["os.getenv" if name == _findings.ENVIRONMENT else name for name in getters]
        if site.cache == CHECKPOINT:
            remedy += f"; call {', '.join(names)} outside the checkpoint"
        else:
            remedy += ", and read through " + ", ".join(f"hotscope.tracked({n})" for n in names)
    return {
        "kind": finding.kind,
        "cache": site.cache,
        "function": site.name,
        "module": site.module,
        "file": shown(site.file),
        "line": site.line,
        "count": finding.count,
        "state": [
            {"name": name, **dict(zip(("then", "now"), values or (), strict=False))}
            for name, values in list(finding.states.items())
        ],
        "hit_from": finding.hit_from,
        "hides_reads": is_hiding,
        "remedy": remedy,
    }


def as_text(report: dict[str, Any]) -> str:
    stale = [row for row in report["findings"] if row["kind"] == "stale"]
    at_risk = report["findings"][len(stale) :]
    lines = [f"hotscope.audit: {len(stale)} stale, {len(at_risk)} at risk"]
    for row in stale:
        what = "recomputation" if row["cache"] == CHECKPOINT else "hit"
        lines += ["", f"stale: {_title(row)}, {_counted(row['count'], what)}"]
        for state in row["state"][:_STATES_ON_A_LINE]:
            lines.append(f"    {state['name']} was {state['then']}, and is {state['now']}")
        if more := row["state"][_STATES_ON_A_LINE:]:
            lines.append(f"    also: {_listed(more)}")
        lines += [f"    hit from {place}" for place in row["hit_from"]]
        lines += [*_hiding(row), f"    remedy: {row['remedy']}"]
    for remedy, rows in itertools.groupby(at_risk, lambda row: row["remedy"]):
        lines.append("")
        for row in rows:
            times = _counted(row["count"], "call")
            lines += [f"at risk: {_title(row)}, {times}, read {_listed(row['state'])}"]
            lines += _hiding(row)
        lines.append(f"    remedy: {remedy}")
    ending = [f"{kind}: {text}" for kind in ("note", "error") for text in report[f"{kind}s"]]
    return "\n".join([*lines, *[""] * bool(ending), *ending])


def _title(row: dict[str, Any]) -> str:
    return f"{row['cache']} {row['function']} ({row['file']}:{row['line']})"


def _hiding(row: dict[str, Any]) -> list[str]:
    line = "    its hits hide that from a trace_cache or specialize around it"
    return [line] if row["hides_reads"] else []


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(states: list[dict[str, str]]) -> str:
    names = ", ".join(state["name"] for state in states[:_STATES_ON_A_LINE])
    more = len(states) - _STATES_ON_A_LINE
    return f"{names} and {more} more" if more > 0 else names
