"""What the manual points at exists: pages, headings, source files, variables and messages."""

import functools
import re
from pathlib import Path

import pytest

from tests.docs.pages import MANUAL, README, Page, page_named
from tests.support.processes import ROOT

PAGES = [*MANUAL, *map(Page, sorted(ROOT.glob("benchmarks/*/README.md")))]
PRODUCT = ("dipu", "vendors", "torch_dipu", "op_tools", "module_tools", "ditorch")
FOLDERS = (*PRODUCT, ".ci", "benchmarks", "cmake", "docs", "examples", "scripts", "tests")
# They look like paths in the checkout, but are relative to a folder of an installed dipu.
NOT_IN_THE_CHECKOUT = {"dipu/vendor.h"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda x: str(x.path.relative_to(ROOT)))


@functools.cache
def sources():
    """The product's files, with each run of adjacent string literals joined."""
    paths = [path for top in PRODUCT for path in (ROOT / top).rglob("*")]
    kept = [x for x in paths if x.suffix in (".py", ".h", ".cpp") and "_native" not in x.parts]
    return [re.sub(r'"\s*\n\s*f?"', "", path.read_text()) for path in kept]


@each_page
def test_links_lead_somewhere(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        return not target.exists() or bool(anchor and anchor not in Page(target).anchors())

    assert [link for link in page.links() if "://" not in link and is_broken(link)] == []


@each_page
def test_source_paths_exist(page):
    paths = [span for span in page.code_spans() if re.fullmatch(r"[\w.]+/[\w./*]*", span)]
    ours = {path for path in paths if Path(path).parts[0] in FOLDERS} - NOT_IN_THE_CHECKOUT
    assert [path for path in ours if not any(ROOT.glob(path.rstrip("/")))] == []


@each_page
def test_variables_exist(page):
    names = set(re.findall(r"\b(?:DIPU|DITORCH|DICL)_[A-Z_0-9]*[A-Z]\b", page.path.read_text()))
    text = "".join([*sources(), *(each.read_text() for each in ROOT.glob("CMakeLists.txt"))])
    assert [name for name in names if name not in text and "MYCHIP" not in name] == []


def test_the_readme_links_every_page():
    linked = {(ROOT / link.partition("#")[0]) for link in README.links()}
    assert [page.name for page in MANUAL if page.path not in linked | {README.path}] == []


def test_pages_that_the_source_names_exist():
    named = {name for text in sources() for name in re.findall(r"docs/([\w-]+\.md)", text)}
    assert named and named <= {page.name for page in MANUAL}


def test_quoted_messages_are_in_the_source():
    def is_in_one_file(message):
        parts = [part.strip() for part in message.split("...")]
        return any(all(part in text for part in parts) for text in sources())

    messages = [x for rows in page_named("troubleshooting.md").tables().values() for x in rows]
    assert messages and [message for message in messages if not is_in_one_file(message)] == []
