"""The generated sections of the docs, which stand between `<!-- name -->` and `<!-- end -->`."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PERFORMANCE = DOCS / "reference/performance.md"
SECTION = re.compile(r"(?s)<!-- (\w+) -->\n(.*?)\n?<!-- end -->")


def markdown(table):
    heading, *rows = table
    lines = [heading, ["---", *["---:"] * (len(heading) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def numbers_in(section):
    """A table of numbers as `{row: {column: number}}`, without its empty cells."""
    heading, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines()
    )
    return {
        name: {
            column: float(cell.replace(",", ""))
            for column, cell in zip(heading[1:], cells, strict=True)
            if cell
        }
        for name, *cells in rows
    }


def sections_of(page):
    return dict(SECTION.findall(page.read_text("utf-8")))


def rewrite(page, sections):
    def replace(match):
        name, old = match.groups()
        return f"<!-- {name} -->\n{sections.get(name, old)}\n<!-- end -->"

    if missing := sections.keys() - sections_of(page).keys():
        raise ValueError(f"{page.name} has no section <!-- {missing.pop()} -->")
    page.write_text(SECTION.sub(replace, page.read_text("utf-8")), "utf-8")
