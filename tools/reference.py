"""Prints docs/reference.md, from the docstrings of the public names."""

import enum
import importlib
import inspect
import os
import re

os.environ["HOTSCOPE_BACKEND"] = "pure"  # whose signatures are all there to inspect

MODULES = """hotscope .saving .concurrent .external .tracing .distributed .preemption
.integrations.jax .integrations.tensorflow .integrations.torch"""
NOT_CALLED = {"Config", "ContextKey", "Isolation", "Scope", "ScopeError", "Snapshot"}
HEADER = """# Reference

<!-- Generated from the docstrings by `make docs`. -->

This page lists every public Python name. [The audit's command line](audit.md),
[the C API](c-api.md), [the pytest plugin](debugging.md#the-pytest-plugin) and the environment
variables `HOTSCOPE_BACKEND` and `HOTSCOPE_DEBUG` are public too. Everything else is private.

A program that follows the manual keeps working in later releases, unless
[the changelog](../CHANGELOG.md) lists the break with its upgrade step. Data that an earlier
release stored, such as a pickle, keeps loading.
"""


def signature(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(parameters))
    return re.sub(r"<\w+\.(\w+): \d+>", r"\1", re.sub(r"<object object at \w+>", "...", text))


def markdown(docstring):
    """Turn sections such as `Args:` into lists."""

    def as_list(section):
        items = re.sub(r"^    (\w+): ", r"- `\1`: ", section[2], flags=re.M)
        return f"*{section[1]}*\n\n{items.replace('        ', '  ')}"

    return re.sub(r"^([A-Z][\w ]+:)\n((?:    .*\n?)+)", as_list, docstring or "", flags=re.M)


def entry(name, thing, level=3):
    is_called = callable(thing) and name not in NOT_CALLED and not isinstance(thing, enum.EnumMeta)
    yield f"{'#' * level} {name}"
    if is_called:
        yield f"`{name}{signature(thing)}`"
    if callable(thing) or isinstance(thing, property):
        yield markdown(inspect.cleandoc(thing.__doc__ or ""))
    if isinstance(thing, type):
        yield from members(name, thing)


def members(name, cls):
    """Those of a base that is documented, or is not ours, are left out."""
    bases = [
        base
        for base in cls.__mro__[1:]
        if not base.__module__.startswith("hotscope") or base.__name__ == "Var"
    ]
    names = {*dir(cls), *getattr(cls, "__dataclass_fields__", ()), *getattr(cls, "__members__", ())}
    attributes, methods = [], []
    for member in sorted(n for n in names if n[0] != "_"):
        thing = getattr(cls, member, None)
        if any(getattr(base, member, ...) is thing or member in vars(base) for base in bases):
            continue
        if (inspect.isroutine(thing) and callable(thing)) or isinstance(thing, property):
            if thing.__doc__:
                methods += entry(f"{name}.{member}", thing, 4)
                continue
        attributes.append(f"`{name}.{member}`")
    if attributes:
        yield f"Attributes: {', '.join(attributes)}."
    yield from methods


def blocks():
    yield HEADER.strip()
    seen = set()
    for name in MODULES.split():
        module = importlib.import_module(name, "hotscope")
        yield f"## {module.__name__}"
        yield inspect.getdoc(module)
        things = {n: getattr(module, n) for n in sorted(module.__all__, key=str.lower)}
        if constants := [f"`{n}`" for n, thing in things.items() if not callable(thing)]:
            yield f"Constants: {', '.join(constants)}."
        for public, thing in things.items():
            if callable(thing) and thing not in seen:
                seen.add(thing)
                yield from entry(public, thing)


if __name__ == "__main__":
    print("\n\n".join(filter(None, blocks())))
