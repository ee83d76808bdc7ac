"""Runs the code in the manual."""

import re
import sys

from . import ROOT, run

_NEEDS_FRAMEWORK = re.compile(r"^(import|from) (\S*\.)?(tensorflow|jax|torch|fsspec)\b", re.M)


def snippets(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def pages():
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def programs(frameworks):
    """Map each page to one program: its snippets that need a framework, or its others."""
    found = {}
    for page in pages():
        chosen = [
            code for code in snippets(page) if bool(_NEEDS_FRAMEWORK.search(code)) == frameworks
        ]
        if chosen:
            found[page.name] = "\n".join(chosen)
    return found


def run_program(code, folder):
    script = folder / "snippets.py"
    script.write_text(code, "utf-8")
    return run(sys.executable, script, cwd=folder)
