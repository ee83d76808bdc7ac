"""Rules for the source. Imports point down, in Python and in C, as docs/architecture.md draws."""

import ast
import graphlib
import importlib
import re

from support import ROOT

from hotscope._core import core

PACKAGE = ROOT / "src" / "hotscope"
CORE = PACKAGE / "_core"
CSRC = ROOT / "csrc"
# From the bottom up. What is not listed is public, and on top.
LAYERS = [
    "_frameworks",
    "_core",
    "_variables",
    "_sources",
    "_keys",
    "_options",
    "_carry",
    "_caches",
    "_compilers",
    "_pickling",
]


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
    return sorted(found)


def layer_of(module):
    top = module.partition(".")[2].partition(".")[0]
    return next((i for i, layer in enumerate(LAYERS) if top == layer), len(LAYERS))


def test_no_python_import_closes_a_circle():
    graph = {}
    for module, imported in edges():
        graph.setdefault(module, set()).add(imported)
    assert "hotscope._carry.extras" in graph["hotscope._carry.propagation"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_python_import_points_up():
    assert [edge for edge in edges() if layer_of(edge[0]) < layer_of(edge[1])] == []


def test_imports_inside_the_package_are_relative():
    absolute = re.compile(r"^\s*(from|import) hotscope\b", re.M)
    sources = [*MODULES.values(), *(CORE / "native").glob("*.p*")]
    assert [path.name for path in sources if absolute.search(path.read_text("utf-8"))] == []


def test_private_packages_load_nothing_by_themselves():
    for package in (
        "_caches",
        "_carry",
        "_frameworks",
        "_sources",
        "_keys",
        "_options",
        "_compilers",
        "_core.pure",
    ):
        assert list(imports_of(f"hotscope.{package}")) == []


def late_imports():
    """Each (module, imported module, name) that is given to `import_late`."""
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_late"):
                for text in getattr(node.args[1], "value", "").split():
                    home, _, name = text.partition(":")
                    yield module, f"hotscope.{home}".rstrip("."), name or home.rpartition(".")[2]


def test_each_late_import_leads_somewhere_and_only_the_hooks_point_up():
    found = list(late_imports())
    assert len(found) > 30
    assert [row for row in found if not hasattr(importlib.import_module(row[0]), row[2])] == []
    upward = {name for module, home, name in found if layer_of(module) < layer_of(home)}
    assert upward == {"ContextKey", "announce_trace_state", "reason_not_to_cache", "signatures"}


def test_the_layers_above_use_only_the_declared_interface():
    declared = set(re.findall(r"^(\w+) = ", (CORE / "interface.pyi").read_text("utf-8"), re.M))
    assert {name for name in declared if not hasattr(core, name)} == set()
    # What a key or a snapshot holds is for the cores and `shared` alone.
    insides = r"[\w)\]]\._(audience|context_head|functions|head|sources|tokens|values)\b(?!\()"
    for module, path in MODULES.items():
        if not module.startswith("hotscope._core"):
            text = path.read_text("utf-8")
            assert not any(".pure" in name or "_native" in name for name in imports_of(module))
            if "import core" in text:
                assert set(re.findall(r"(?<![.\w])core\.(\w+)", text)) <= declared, module
                assert not re.search(insides, text), module


def pxi_order():
    return re.findall(r'^include "(\w+)\.pxi"', (CORE / "native/core.pyx").read_text(), re.M)


def test_each_pxi_file_uses_only_those_before_it():
    definition = r"^(?:c?p?def(?: class| struct)?|def)(?: [\w ]+?)? \**(\w+)(?:[(:]| =|$)"
    texts = [(CORE / f"native/{name}.pxi").read_text("utf-8") for name in pxi_order()]
    code = [re.sub(r'""".*?"""|"[^"\n]*"|#[^\n]*', "", text, flags=re.S) for text in texts]
    homes = {name: i for i, text in enumerate(code) for name in re.findall(definition, text, re.M)}
    assert len(homes) > 150
    for i, text in enumerate(code):
        # Types, and what is called. Other words may be the names of locals.
        used = re.findall(r"(?<![.\w])(?<!def )([A-Z]\w+|\w+(?=\())", text)
        methods = re.findall(r"^    c?p?def [^(]*?(\w+)\(self", text, re.M)
        later = {name for name in used if homes.get(name, 0) > i} - set(methods)
        assert later == set(), pxi_order()[i]


def test_both_cores_have_the_same_file_for_each_job():
    native = {path.stem for path in (CORE / "native").glob("*.p[xy][xi]")}
    pure = {path.stem for path in (CORE / "pure").glob("*.py")} - {"__init__"}
    assert native == {*pxi_order(), "core"} and native <= pure
    assert pure - native <= {path.stem for path in CSRC.glob("*/*.h")}


def c_order():
    """As the essay in store.h lists it."""
    essay = (CSRC / "store/store.h").read_text()
    rows = re.findall(r"^ \*   (\w+)/ +(.*)", essay, re.M)
    return [f"{folder}/{name}" for folder, names in rows for name in names.split(", ")]


def test_no_c_include_points_up():
    order, paths = c_order(), {path: f"{path.parent.name}/{path.stem}" for path in CSRC.glob("*/*")}
    assert set(paths.values()) == set(order)
    for path, name in paths.items():
        included = set(re.findall(r'#include "([\w/]+)\.h"', path.read_text())) - {"hotscope"}
        assert included <= set(order[: order.index(name) + 1]), path


def test_each_c_header_declares_only_what_its_own_file_defines():
    """Or else a call could go up with no include to show it."""
    declared = {
        name: header
        for header in CSRC.glob("*/*.h")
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
