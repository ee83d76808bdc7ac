"""Draws the cost of a read, beside its peers', as SVG."""

import html

SUBJECT = "`in_save_context()`, bound"
OURS, THEIRS, INK = "#1f6feb", "#8b949e", "#24292f"
# Narrow, with each label above its bar, so that it can be read on a phone.
WIDTH, MARGIN, ROW, TOP = 400, 12, 44, 44


def bars(results):
    """Map each name to its cost in reads of ours. Only ratios within a round are comparable."""
    costs = {r.target.peer.name: 1 / r.ratio for r in results if r.target.subject.name == SUBJECT}
    return dict(sorted({**costs, SUBJECT: 1.0}.items(), key=lambda item: item[1]))


def text(x, y, words, **attributes):
    extra = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y}"{extra}>{html.escape(words.replace("`", ""))}</text>'


def draw(results, interpreter):
    costs = bars(results)
    height, scale = TOP + ROW * len(costs) + 8, (WIDTH - MARGIN - 70) / max(costs.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" '
        f'font-family="sans-serif" font-size="14" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 26, f"Time for one read ({interpreter})", font_weight="bold"),
    ]
    for row, (name, cost) in enumerate(costs.items()):
        y, is_ours = TOP + row * ROW, name == SUBJECT
        parts += [
            text(MARGIN, y + 12, "hotscope in_save_context()" if is_ours else name),
            f'<rect x="{MARGIN}" y="{y + 18}" width="{cost * scale:.0f}" height="16" '
            f'fill="{OURS if is_ours else THEIRS}"/>',
            text(MARGIN + cost * scale + 8, y + 31, f"{cost:.2f}x"),
        ]
    return "\n".join([*parts, "</svg>\n"])
