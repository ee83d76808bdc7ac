import re

from support import ROOT

SOURCES = [
    path
    for folder in ("csrc", "src/hotscope")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".c", ".h", ".py", ".pyi", ".pyx", ".pxi", ".pxd")
]
COMMENT = re.compile(r'""".*?"""|/\*.*?\*/|(?:#|//) [^\n]*', re.DOTALL)
PATH = re.compile(r"(?<![\w./<-])\w[\w/-]*\.(?:c|h|md|pxd|pxi|py|pyi|pyx)\b")
# Examples of a user's own files.
NOT_OURS = {"json.py", "locale.py"}


def test_each_file_that_a_comment_names_exists():
    """A comment may leave out leading folders, as in `pure/scopes.py`."""
    others = [path for folder in ("docs", "tests", "tools") for path in (ROOT / folder).rglob("*")]
    files = "".join(f"/{path.relative_to(ROOT).as_posix()}\n" for path in SOURCES + others)
    named = [
        (source.name, path)
        for source in SOURCES
        for comment in COMMENT.findall(source.read_text("utf-8"))
        for path in PATH.findall(comment)
        if path not in NOT_OURS
    ]
    assert named
    assert [(source, path) for source, path in named if f"/{path}\n" not in files] == []
