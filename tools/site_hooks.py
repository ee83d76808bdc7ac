"""MkDocs hooks. The README is the first page, and linked source files are copied."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)]+)\)")


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8")
    readme = re.sub(r"\]\((?!https?:)", "](../", readme).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    pages = list(files.documentation_pages())
    for path in {path for page in pages for path in OUTSIDE.findall(page.content_string)}:
        if (ROOT / path).is_file():  # Else MkDocs reports the link.
            files.append(File.generated(config, f"source/{path}.txt", abs_src_path=ROOT / path))
    return files


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(r"](source/\1.txt)", markdown)
