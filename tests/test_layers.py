"""Rules for the source. Imports point down, in Python and in C, as docs/architecture.md draws."""

import ast
import graphlib
import re

import pytest
from support import ROOT

from hotscope import _common

PACKAGE = ROOT / "src" / "hotscope"
CSRC = ROOT / "csrc"
# From the bottom up. What is not listed is public, and on top.
LAYERS = [
    {"_annotations", "_common", "_equality", "_identity", "_locks", "_places", "_types"},
    {"_pure", "_native_core"},
    {"_backend"},
    {"_variables", "_context_edits", "_config", "_listing", "_save_options"},
    {"_reads", "_frameworks"},
    {"_carry"},
    {"_caches"},
    {"_pickling", "_c_api"},
]
# `Config.key()` says what it returns. It reaches that through `upward`.
FOR_AN_ANNOTATION = "hotscope._config", "hotscope._caches.keys"


def name_of(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]}


def imports_of(module):
    """All of them, be they inside a function or for type checkers only."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            base = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            source = ".".join(filter(None, [*base, node.module]))
            if source in MODULES:
                names = (f"{source}.{alias.name}" for alias in node.names)
                yield from (name if name in MODULES else source for name in names)


def edges():
    found = {(module, imported) for module in MODULES for imported in imports_of(module)}
    return sorted(found - {FOR_AN_ANNOTATION})


def layer_of(module):
    top = module.partition(".")[2].partition(".")[0]
    return next((i for i, layer in enumerate(LAYERS) if top in layer), len(LAYERS))


def test_no_python_import_closes_a_circle():
    graph = {}
    for module, imported in edges():
        graph.setdefault(module, set()).add(imported)
    assert "hotscope._carry.pickles" in graph["hotscope._carry.snapshots"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_python_import_points_up():
    assert [edge for edge in edges() if layer_of(edge[0]) < layer_of(edge[1])] == []


def test_the_native_core_imports_only_the_bottom_layer():
    text = "".join(path.read_text("utf-8") for path in (PACKAGE / "_native").glob("*.p[xy][xi]"))
    imported = set(re.findall(r"^\s*(?:import|from) hotscope\.(\w+)", text, re.M))
    assert "_common" in imported and imported <= LAYERS[0]


def test_private_packages_load_nothing_by_themselves():
    for package in ("_caches", "_carry", "_frameworks", "_reads", "_pure"):
        assert list(imports_of(f"hotscope.{package}")) == []


@pytest.mark.parametrize("name", _common._UPWARD)
def test_each_upward_call_leads_somewhere(name):
    assert getattr(_common.upward, name) is not None


def c_order():
    """As the essay in store.h lists it. That header only gathers the others, for Cython."""
    listed = re.search(r"only those before it:(.*?)Every", (CSRC / "store.h").read_text(), re.S)
    return re.findall(r"\w+", listed[1])


def test_no_c_include_points_up():
    order = c_order()
    assert {path.stem for path in CSRC.iterdir()} == {*order, "store"}
    for path in CSRC.iterdir():
        included = set(re.findall(r'#include "(\w+)\.h"', path.read_text())) - {"hotscope"}
        assert path.stem == "store" or included <= set(order[: order.index(path.stem) + 1]), path


def test_each_c_header_declares_only_what_its_own_file_defines():
    """Or else a call could go up with no include to show it."""
    declared = {
        name: header
        for header in CSRC.glob("*.h")
        for name in re.findall(r"^HS_INTERNAL [^(;]*?(\w+)[(;]", header.read_text(), re.M)
    }
    assert len(declared) > 40
    for name, header in declared.items():
        definition = rf"^({name}\(|\w[\w *]*\b{name}( =|;))"
        assert re.search(definition, header.with_suffix(".c").read_text(), re.M), name


def test_no_loop_is_left_from_inside_a_critical_section():
    """Cython 3.3 then leaks a reference to the object that it locked."""
    block = re.compile(r"^( +)with cython.critical_section.*\n((?:\1 .*\n)+)", re.M)
    bodies = [
        body for path in PACKAGE.rglob("*.pxi") for _, body in block.findall(path.read_text())
    ]
    assert len(bodies) > 20
    assert [body for body in bodies if re.search(r"^ +(break|continue)$", body, re.M)] == []
