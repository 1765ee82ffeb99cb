"""Every reference to a page, or to a heading in one, leads somewhere."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from pages import PAGES, ROOT, prose_of


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them, with a number after each repeat."""
    seen, anchors = Counter(), set()
    for heading in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def links_of(page: Path) -> list[str]:
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    return [link for link in links if "://" not in link]


def resolves(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_resolves(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"docs/{page.name}" not in links_of(readme)] == []


def test_each_page_that_a_file_mentions_exists():
    search = ["git", "grep", "-I", "--only-matching", "--extended-regexp", r"docs/[a-z0-9-]+\.md"]
    mentions = subprocess.check_output(search, cwd=ROOT, text=True).splitlines()
    assert [mention for mention in mentions if not (ROOT / mention.rpartition(":")[2]).exists()] == []
