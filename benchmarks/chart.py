"""Draws the targets that have a `headline`, as SVG."""

import html

FASTER, SLOWER, INK = "#1f6feb", "#8b949e", "#24292f"
# Narrow, with each label above its bar, so that it can be read on a phone.
WIDTH, MARGIN, ROW, TOP = 420, 12, 44, 62


def text(x, y, words, **attributes):
    extra = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y}"{extra}>{html.escape(words)}</text>'


def draw(results, interpreter):
    ratios = sorted((r.ratio, r.target.headline) for r in results if r.target.headline)
    height, scale = TOP + ROW * len(ratios) + 8, (WIDTH - MARGIN - 60) / max(1, ratios[-1][0])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" '
        f'font-family="sans-serif" font-size="14" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(MARGIN, 24, "Time with hotscope, over time without", font_weight="bold"),
        text(MARGIN, 44, f"The outline is 1. Shorter is faster. {interpreter}"),
    ]
    for row, (ratio, headline) in enumerate(ratios):
        y = TOP + row * ROW
        bar = f'<rect x="{MARGIN}" y="{y + 18}" height="16" '
        parts += [
            text(MARGIN, y + 12, headline),
            f'{bar}width="{ratio * scale:.0f}" fill="{FASTER if ratio < 1 else SLOWER}"/>',
            f'{bar}width="{scale:.0f}" fill="none" stroke="{INK}"/>',
            text(MARGIN + max(ratio, 1) * scale + 8, y + 31, f"{ratio:.2f}"),
        ]
    return "\n".join([*parts, "</svg>\n"])
