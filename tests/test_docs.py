"""The README and the docs: their code runs, their links resolve, and they match the package."""

import ast
import inspect
import pkgutil
import re
import sys
from itertools import takewhile

import pytest

import shmreplay as sr

from .processes import START_METHODS
from .programs import TUTORIAL, blocks_of, run_code
from .support import ROOT

PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES += sorted((ROOT / "docs").rglob("*.md"))
REFERENCE = (ROOT / "docs/reference/api.md").read_text("utf-8")
ALWAYS_INSTALLED = {"shmreplay", "agent", "gymnasium", "numpy", *sys.stdlib_module_names}
LIBRARY_OF = {"sb3": "stable_baselines3", "lerobot": "pyarrow"}  # other integrations have its name


def starts_workers(code):
    return any(
        re.search(r"\b(fill|Collector|Process|Pool)$", ast.unparse(node.func))
        and "workers=0" not in map(ast.unparse, node.keywords)
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call)
    )


def needs_of(code):
    imported = re.findall(
        r"(?m)^(?:from|import) (?:shmreplay.integrations(?:\.| import ))?(\w+)", code
    )
    imported += ["tensorboard"] if "utils.tensorboard" in code else []
    return sorted({LIBRARY_OF.get(name, name) for name in imported} - ALWAYS_INSTALLED)


def runs_of(page):
    """The whole page, and also its first blocks if only later ones need another package."""
    blocks = blocks_of(page)
    plain = list(takewhile(lambda block: not needs_of(block), blocks))
    yield from runs_of_code("\n".join(blocks), page.name)
    if plain != blocks:
        yield from runs_of_code("\n".join(plain), f"{page.name}-without-extras")


def runs_of_code(code, name):
    needs = needs_of(code)
    if not code or "ray" in needs:  # Ray's page is run with the other tests that need a cluster
        return
    for method in START_METHODS if starts_workers(code) else [None]:
        marks = [pytest.mark.extras] if needs else []
        if method == "forkserver" or (method == "spawn" and needs):
            marks.append(pytest.mark.long)
        yield pytest.param(code, method, needs, id=f"{name}-{method or 'default'}", marks=marks)


@pytest.mark.parametrize(
    ("code", "method", "needs"), [run for p in PAGES if p != TUTORIAL for run in runs_of(p)]
)
def test_a_pages_code_runs_in_order(code, method, needs, tmp_path):
    run_code(code, method, tmp_path, needs)


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def links_of(page):
    """The file and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    for page in PAGES:
        for target, anchor in links_of(page):
            assert target.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to #{anchor}"


def test_the_readme_links_to_every_page():
    readme, *docs = PAGES
    assert {page.resolve() for page in docs} <= {target for target, _ in links_of(readme)}


def test_the_ratios_and_the_headline_follow_from_the_timings(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/benchmarks")
    import pages
    import summary

    sections = pages.sections_of(pages.PERFORMANCE)
    leads = summary.leads(sections)
    assert sections["ratios"] == summary.table(leads)
    assert pages.sections_of(pages.README)["headline"] == summary.headline(leads)


def public_names():
    """Everything exported, and its methods and properties, by qualified name."""
    for name in sr.__all__:
        public = getattr(sr, name)
        yield name, public
        for member in dir(public):
            if member[0] != "_" and not hasattr(OSError, member):
                value = getattr(public, member)
                if callable(value) or isinstance(value, property):
                    yield f"{name}.{member}", value


def test_every_public_name_has_a_docstring_and_is_in_the_reference():
    for name, value in public_names():
        assert value.__doc__, name
        assert re.search(rf"[`.]{name.split('.')[-1]}\b", REFERENCE), name


def outline(name, function):
    """A signature with only its names, stars and order, such as `save(path, *, compress)`."""
    parameters = [
        parameter.replace(default=parameter.empty, annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def documented():
    """Each signature in the reference, as a name and a function that has its parameters."""
    for name, parameters in re.findall(r"`(?!help)([\w.]+)\(([^`]*)\)`", REFERENCE):
        yield name, eval(f"lambda {parameters}: None")


def test_the_reference_has_the_signatures_of_the_code():
    returned = REFERENCE.partition("## What calls return")[2].partition("\n## ")[0]
    private_constructors = re.findall(r"(?m)^\| `(\w+)`", returned)
    actual = {
        outline(name.split(".")[-1], value): value
        for name, value in public_names()
        if callable(value)
        and name not in private_constructors
        and value is not sr.Source  # a protocol has no constructor
        and not (inspect.isclass(value) and issubclass(value, Exception))
    }
    written = {outline(name, stub): stub for name, stub in documented() if "." not in name}
    assert written.keys() == actual.keys()
    for signature, stub in written.items():
        assert defaults_of(stub).items() <= defaults_of(actual[signature]).items(), signature


def defaults_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


@pytest.mark.extras
@pytest.mark.parametrize("name", [name for name, _ in documented() if "." in name])
def test_the_reference_has_the_signatures_of_the_integrations(name):
    integration = name.split(".")[2]
    pytest.importorskip(LIBRARY_OF.get(integration, integration))
    assert outline(name, dict(documented())[name]) == outline(name, pkgutil.resolve_name(name))
