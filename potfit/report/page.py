"""The page that holds a report's sections. It has no script and loads nothing."""

from potfit.report import sections
from potfit.report.contents import Contents

_SECTIONS = {
    "verdict": ("Verdict", sections.verdict),
    "data": ("Data", sections.data),
    "audit": ("Audit", sections.audit),
    "errors": ("Errors", sections.errors),
    "plots": ("Plots", sections.plots),
    "worst": ("Worst frames", sections.worst),
    "stability": ("Stability", sections.stability),
    "fit": ("The fit", sections.fit),
    "speed": ("Speed", sections.speed),
    "settings": ("Settings", sections.settings),
    "left-out": ("Left out", sections.left_out),
}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { --line: #d9dde3; --faint: #f4f6f8; --grey: #59626e; color-scheme: light; }
.fault { --color: #b3261e; --tint: #fdf0ef; }
.doubt { --color: #8f5b00; --tint: #fff7e6; }
.passed { --color: #1b6e3a; --tint: #eef8f1; }
.unchecked, .note { --color: #4a5563; --tint: #f4f6f8; }
body { max-width: 70rem; margin: 0 auto; padding: 1.5rem; color: #1c2128; background: white;
  font: 15px/1.5 system-ui, sans-serif; }
h1 { margin: 0; font-size: 1.5rem; }
h2 { margin: 2.2rem 0 .8rem; padding-bottom: .2rem; font-size: 1.2rem;
  border-bottom: 1px solid var(--line); }
h3 { margin: 1rem 0 .3rem; font-size: .95rem; }
nav { display: flex; flex-wrap: wrap; gap: 0 1.1rem; margin-top: .3rem; }
a, summary { color: #0b5cad; text-decoration: none; cursor: pointer; }
p, li, .facts td { overflow-wrap: anywhere; }
#verdict h2 { margin: 1.3rem 0 .5rem; border: 0; }
.verdict { padding: .9rem 1.2rem; border-left: 6px solid var(--color); background: var(--tint); }
.headline { margin: 0; color: var(--color); font-size: 1.45rem; font-weight: 600; }
.verdict ul { margin: .4rem 0 0; padding: 0; list-style: none; }
.verdict li { display: flex; margin-top: .25rem; }
.caveats { margin-top: .8rem; padding: .6rem 1.2rem; border-left: 6px solid var(--line); }
.caveats ul { margin: .2rem 0 0; padding-left: 1.2rem; }
.mark { flex: 0 0 4.4rem; color: var(--color); }
.tiles { display: flex; flex-wrap: wrap; gap: .8rem; margin-top: .8rem; }
.tiles div { flex: 1 1 9rem; padding: .6rem 1rem; border: 1px solid var(--line);
  color: var(--grey); }
.tiles p { margin: 0; }
.tiles b { color: #1c2128; font-size: 1.6rem; font-weight: 600; }
.aside, figcaption { margin: .4rem 0; color: var(--grey); font-size: .87rem; }
.columns, .figures { display: grid; gap: 1rem 1.5rem;
  grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)); }
.columns { grid-template-columns: repeat(auto-fit, minmax(min(20rem, 100%), 1fr)); }
.figures { margin-bottom: .8rem; }
figure { margin: 0; break-inside: avoid; }
figcaption { margin: 0; text-align: center; }
img { width: 100%; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: .87rem; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: right; vertical-align: top; }
thead th { border-bottom: 1px solid var(--grey); vertical-align: bottom; }
.wide td { white-space: nowrap; }
.wide tbody tr:nth-child(even) { background: var(--faint); }
.facts th { padding-left: 0; color: var(--grey); font-weight: 400; white-space: nowrap; }
details { margin: .5rem 0; }
pre { margin: .4rem 0; padding: .6rem .8rem; background: var(--faint); font-size: .83rem;
  white-space: pre-wrap; overflow-wrap: anywhere; }
"""


def render(contents: Contents) -> str:
    """The whole page, without the sections that have nothing to show."""
    links, parts = [], []
    for name, (heading, section) in _SECTIONS.items():
        if body := section(contents):
            links.append(f'<a href="#{name}">{heading}</a>')
            parts.append(f'<section id="{name}"><h2>{heading}</h2>\n{body}</section>\n')
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>potfit: {contents.title}</title><style>{_STYLE}</style></head>\n"
        f"<body><header><h1>{contents.title}</h1><nav>{' '.join(links)}</nav></header>\n"
        f"<main>{''.join(parts)}</main></body></html>\n"
    )
