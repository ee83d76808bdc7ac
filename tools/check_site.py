"""Opens the built site in Chromium at a phone's width, and checks its search, tables and chart."""

import functools
import http.server
import shutil
import threading
from pathlib import Path

from playwright.sync_api import sync_playwright

SITE = Path(__file__).resolve().parents[1] / "build" / "site"
WIDTH = 390
# The width of the page, and the smallest type in its tables.
MEASURE = """() => [
    document.documentElement.scrollWidth,
    Math.min(99, ...[...document.querySelectorAll("td")].map(
        cell => parseFloat(getComputedStyle(cell).fontSize)))]"""
CHART_TYPE = """() => Math.min(...[...document.querySelectorAll("text")].map(
    text => parseFloat(getComputedStyle(text).fontSize)))
    / document.rootElement.viewBox.baseVal.width"""


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


def check(page, address):
    paths = sorted(path.parent.relative_to(SITE) for path in SITE.rglob("index.html"))
    assert len(paths) > 20
    for path in paths:
        page.goto(f"{address}/{path.as_posix()}/")
        width, type_size = page.evaluate(MEASURE)
        assert width <= WIDTH and type_size >= 12, (path, width, type_size)

    page.goto(f"{address}/performance/")
    page.screenshot(path=SITE.with_name("performance.png"))
    chart_width = page.locator("img[src$='ratios.svg']").bounding_box()["width"]
    page.goto(f"{address}/ratios.svg")
    assert (type_size := page.evaluate(CHART_TYPE) * chart_width) >= 10, type_size

    page.goto(address)
    page.locator("label.md-header__button[for=__search]").click()
    page.locator("input[name=query]").press_sequentially("tracked", delay=100)
    page.locator(".md-search-result__link[href*='#tracked']").first.wait_for(state="attached")
    print(f"{len(paths)} pages fit {WIDTH} pixels, and the search finds `tracked`")


handler = functools.partial(Handler, directory=SITE)
with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": WIDTH, "height": 1400})
        check(tab, f"http://127.0.0.1:{server.server_port}")
