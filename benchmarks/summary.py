"""Prints every target beside what this run measured, as Markdown."""

import argparse
import platform
from pathlib import Path

import chart
import suites
from harness import has_gil, run_rounds


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + "\n"


def duration(nanoseconds):
    for unit, size in (("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def verdict(met):
    return {True: "met", False: "**missed**", None: ""}[met]


def time_rows(results):
    for result in results:
        ratio, goal, met = result.judge()
        subject = result.target.subject.name, duration(result.subject_time)
        peer = result.target.peer.name, duration(result.peer_time)
        yield [*subject, *peer, ratio, goal, verdict(met)]


def memory_rows():
    import memory

    for name, size, limit in memory.rows():
        yield [name, f"{size:,}", f"at most {limit:,}", verdict(size <= limit)]


def interpreter():
    return f"CPython {platform.python_version()}{'' if has_gil() else ', free-threaded'}"


def main():
    everything = [*suites.NAMES, "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"of {', '.join(everything)}")
    parser.add_argument("--rounds", type=int, default=61)
    parser.add_argument("--chart", type=Path, help="where to draw the headlines, as SVG")
    arguments = parser.parse_args()
    chosen = arguments.suites or everything
    if unknown := set(chosen) - set(everything):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")

    print(f"{interpreter()}, medians of {arguments.rounds} rounds\n")
    memory = list(memory_rows()) if "memory" in chosen else []
    results = []
    # One at a time and in order, since a suite may change the process for those that follow.
    for name in [name for name in suites.NAMES if name in chosen]:
        results += run_rounds(suites.targets_of(name), arguments.rounds)
    header = ["hotscope", "Time", "Peer", "Time", "Ratio", "Target", "Result"]
    print(table(header, time_rows(results)))
    if arguments.chart:
        arguments.chart.write_text(chart.draw(results, interpreter()), "utf-8")
    if memory:
        print(table(["Memory", "Bytes", "Target", "Result"], memory))


if __name__ == "__main__":
    main()
