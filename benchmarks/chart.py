"""Draws the cost of a read, beside its peers', as SVG."""

import html

SUBJECT = "`in_save_context()`, bound"
OURS, THEIRS, INK = "#1f6feb", "#8b949e", "#24292f"
WIDTH, LABELS, ROW, TOP = 720, 250, 28, 48


def bars(results):
    """Map each name to its cost in reads of ours. Only ratios within a round are comparable."""
    costs = {r.target.peer.name: 1 / r.ratio for r in results if r.target.subject.name == SUBJECT}
    return dict(sorted({**costs, SUBJECT: 1.0}.items(), key=lambda item: item[1]))


def text(x, y, words, **attributes):
    extra = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y}"{extra}>{html.escape(words.replace("`", ""))}</text>'


def draw(results, interpreter):
    costs = bars(results)
    height, scale = TOP + ROW * len(costs) + 8, (WIDTH - LABELS - 70) / max(costs.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'font-family="sans-serif" font-size="14" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            12, 26, f"Time for one read, relative to hotscope ({interpreter})", font_weight="bold"
        ),
    ]
    for row, (name, cost) in enumerate(costs.items()):
        y, is_ours = TOP + row * ROW, name == SUBJECT
        parts += [
            text(
                LABELS - 10,
                y + 14,
                "hotscope in_save_context()" if is_ours else name,
                text_anchor="end",
            ),
            f'<rect x="{LABELS}" y="{y}" width="{cost * scale:.0f}" height="18" '
            f'fill="{OURS if is_ours else THEIRS}"/>',
            text(LABELS + cost * scale + 8, y + 14, f"{cost:.2f}x"),
        ]
    return "\n".join([*parts, "</svg>\n"])
