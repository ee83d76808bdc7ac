"""The findings, as the data of the JSON file and as text."""

from __future__ import annotations

import itertools
from typing import Any

from .._core.shared.reasons import escaped
from . import _findings
from ._findings import (
    AT_RISK,
    CACHE,
    CHECKPOINT,
    DIFFERS,
    JIT,
    PROPERTY,
    STALE,
    TF_FUNCTION,
    TRACE_CACHE,
    Finding,
    Site,
    shown,
)

VERSION = 1
_ON_A_LINE = 3

_REMEDIES = {
    CACHE: "use @hotscope.trace_cache in place of lru_cache",
    PROPERTY: "use @property over @hotscope.trace_cache(maxsize=None, weak=True)",
    TRACE_CACHE: "",
    JIT: "use hotscope.specialize(jax.jit), or hotscope.integrations.jax.follow() for variables",
    TF_FUNCTION: "use hotscope.specialize(tf.function), or "
    "hotscope.integrations.tensorflow.follow() for variables",
    CHECKPOINT: "call hotscope.integrations.torch.install(), which carries variables",
}


def unfinished() -> dict[str, Any]:
    errors = ["the audit is still running, or was ended before it could report"]
    return {"version": VERSION, "findings": [], "notes": [], "errors": errors}


def build(is_recomputed: bool) -> dict[str, Any]:
    sites = [site for site in list(_findings.sites.values()) if site.is_used]
    rows = [
        _row(site, kind, finding)
        for site in sites
        for kind, finding in list(site.findings.items())
        if kind != AT_RISK or len(site.findings) == 1
    ]
    order = STALE, DIFFERS, AT_RISK
    rows.sort(key=lambda row: (order.index(row["kind"]), row["remedy"], row["file"], row["line"]))
    return {
        "version": VERSION,
        "findings": rows,
        "checked": _coverage([site for site in sites if not site.is_ignored], is_recomputed),
        "notes": list(_findings.notes),
        "errors": list(_findings.errors),
    }


def _coverage(sites: list[Site], is_recomputed: bool) -> dict[str, Any]:
    recomputed = None
    if is_recomputed:
        callable_again = [site for site in sites if site.cache in (CACHE, PROPERTY, TRACE_CACHE)]
        hit = [site for site in callable_again if site.hits]
        unsettled = [site for site in hit if not site.findings.keys() & {STALE, DIFFERS}]
        unchecked = [site for site in unsettled if site.is_given_up or not site.recomputed]
        recomputed = {
            "caches": sum(site.recomputed > 0 for site in hit),
            "hits": sum(site.recomputed for site in hit),
            "never_hit": len(callable_again) - len(hit),
            "not_checked": [_place(s) | {"reason": _why_unchecked(s)} for s in unchecked],
        }
    return {
        "caches": len(sites),
        "watched": ["hotscope's variables", "tracked getters", *dict.fromkeys(_findings.watched)],
        "read_nothing_watched": sum(not site.has_reads for site in sites),
        "recomputed": recomputed,
    }


def _why_unchecked(site: Site) -> str:
    if site.hits == site.hits_in_imports:
        return "it was hit only during imports"
    return site.why_unchecked or "no time was left for it"


def _place(site: Site) -> dict[str, Any]:
    names = "cache", "function", "module", "file", "line"
    values = site.cache, site.name, site.module, shown(site.file), site.line
    return dict(zip(names, values, strict=True))


def _row(site: Site, kind: str, finding: Finding) -> dict[str, Any]:
    def state(name: str, values: tuple[str, str] | None) -> dict[str, str]:
        return {"name": name, **dict(zip(("then", "now"), values or (), strict=False))}

    return {
        "kind": kind,
        **_place(site),
        "count": finding.count,
        "state": [state(*pair) for pair in list(finding.states.items())],
        "result": finding.part and state(*finding.part),
        "hit_from": finding.hit_from,
        "filled_in_test": finding.filled_in,
        "hit_in_test": finding.hit_in,
        "hides_reads": site.is_hiding,
        "remedy": _remedy(site, finding),
    }


def _remedy(site: Site, finding: Finding) -> str:
    if site.cannot_be_weak:
        return "use a plain @property, since a trace_cache would keep the instance alive"
    if finding.part and not finding.states:
        if site.cache == PROPERTY:
            return "use a plain @property, or delete the attribute when what it depends on changes"
        return "pass it what the result depends on, or call its cache_clear() when that changes"
    # What has not changed yet would leave it stale later.
    getters = sorted({name for each in site.findings.values() for name in each.getters})
    if site.cache == CHECKPOINT:
        return _REMEDIES[CHECKPOINT] + f"; call {', '.join(getters)} outside the checkpoint" * bool(
            getters
        )
    steps = [_REMEDIES[site.cache], *sorted(finding.steps)]
    if "os.environ.copy" in getters:
        getters = [name for name in getters if name not in ("os.environ.copy", "os.getenv")]
        steps = [step for step in steps if "os.getenv" not in step]
        steps.append("call hotscope.tracked(os.environ.copy)() in it")
    if getters:
        tracked = ", ".join(f"hotscope.tracked({name})" for name in getters)
        steps.append(f"make every such read through {tracked}")
    if finding.inner_caches:
        steps.append(f"do the same for {', '.join(finding.inner_caches)}, which it calls")
    return ", and ".join(filter(None, steps))


def as_text(report: dict[str, Any]) -> str:
    def of_kind(kind: str) -> list[dict[str, Any]]:
        return [row for row in report["findings"] if row["kind"] == kind]

    counts = f"{len(of_kind(STALE))} stale, {len(of_kind(AT_RISK))} at risk"
    if report["checked"]["recomputed"] is not None:
        counts += f", {len(of_kind(DIFFERS))} with another result when recomputed"
    lines = [f"hotscope.audit: {counts}"]
    for row in of_kind(STALE) + of_kind(DIFFERS):
        lines += ["", *_in_full(row)]
    for remedy, rows in itertools.groupby(of_kind(AT_RISK), lambda row: row["remedy"]):
        lines.append("")
        for row in rows:
            times, states = _counted(row["count"], "call"), [s["name"] for s in row["state"]]
            lines += [f"at risk: {_title(row)}, {times}, read {_listed(states)}"]
            lines += [*_in_test("filled", row), *_hiding(row)]
        lines.append(f"    remedy: {remedy}")
    lines += ["", *_summary(report["checked"])]
    lines += [f"{kind}: {text}" for kind in ("note", "error") for text in report[f"{kind}s"]]
    return "\n".join(map(escaped, lines))


def _in_full(row: dict[str, Any]) -> list[str]:
    what = "recomputation" if row["cache"] == CHECKPOINT else "hit"
    lines = [f"{row['kind']}: {_title(row)}, {_counted(row['count'], what)}"]
    for state in row["state"][:_ON_A_LINE]:
        lines.append(f"    {state['name']} was {state['then']}, and is {state['now']}")
    if more := row["state"][_ON_A_LINE:]:
        lines.append(f"    also: {_listed([state['name'] for state in more])}")
    if part := row["result"]:
        lines.append(f"    {part['name']} is {part['then']}, and a new call gives {part['now']}")
    lines += [*_in_test("filled", row), *_in_test("hit", row)]
    lines += [f"    hit from {place}" for place in row["hit_from"]]
    return [*lines, *_hiding(row), f"    remedy: {row['remedy']}"]


def _summary(checked: dict[str, Any]) -> list[str]:
    lines = [
        f"checked: {_counted(checked['caches'], 'cache')}, against {', '.join(checked['watched'])}"
    ]
    count, recomputed = checked["read_nothing_watched"], checked["recomputed"]
    if count and recomputed is None:
        lines.append(
            f"not checked: {count:,} of them read none of that; --recompute looks for other state"
        )
    elif recomputed is not None:
        lines[0] += f"; {count:,} read none of that"
        hits, caches = _counted(recomputed["hits"], "hit"), _counted(recomputed["caches"], "cache")
        lines.append(f"recomputed: {hits} of {caches}; {recomputed['never_hit']:,} had no hit")
        unchecked = sorted(recomputed["not_checked"], key=lambda row: row["reason"])
        for reason, rows in itertools.groupby(unchecked, lambda row: row["reason"]):
            lines.append(f"not checked: {_listed(list(map(_title, rows)))}: {reason}")
    return [*lines, "not checked: caches of other kinds, such as a dict"]


def _title(row: dict[str, Any]) -> str:
    return f"{row['cache']} {row['function']} ({row['file']}:{row['line']})"


def _in_test(event: str, row: dict[str, Any]) -> list[str]:
    return [f"    {event} in {test}" for test in [row[f"{event}_in_test"]] if test]


def _hiding(row: dict[str, Any]) -> list[str]:
    line = "    its hits hide that from a trace_cache or specialize around it"
    return [line] if row["hides_reads"] else []


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(names: list[str]) -> str:
    more = len(names) - _ON_A_LINE
    return ", ".join(names[:_ON_A_LINE]) + f" and {more} more" * (more > 0)
