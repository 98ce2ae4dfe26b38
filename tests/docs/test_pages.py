"""Links lead somewhere, no block is without a check, and the readers find what they should."""

import os

import pages
import pytest
import shell

CHECKED = ("cmake", "cpp", "json", "python", "sh", "text", "toml")


@pytest.mark.parametrize("block", pages.BLOCKS, ids=str)
def test_a_block_has_a_language_that_is_checked(block):
    assert block.language in CHECKED


@pytest.mark.parametrize("name", pages.PAGES)
def test_relative_links_lead_to_files_and_headings(name):
    broken = []
    for link in pages.PAGES[name].links:
        if link.startswith(("https://", "http://")):
            continue
        path, _, anchor = link.partition("#")
        target = os.path.normpath(os.path.join(os.path.dirname(name), path)) if path else name
        anchors = pages.PAGES[target].anchors if target in pages.PAGES else ()
        is_ours = not target.startswith(("/", "..")) and (pages.ROOT / target).exists()
        if not is_ours or (anchor and anchor not in anchors):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in pages.PAGES["README.md"].links}
    assert pages.PAGES.keys() - listed == {"README.md"}


def test_blocks_are_found_in_lists_and_with_any_fence():
    text = (
        "# A `b`, C\n1. x\n\n   ```sh\n   # [no](link)\n   ```\n## A b C\n~~~\n```\n~~~\n[y](z#w)"
    )
    page = pages.parse("p", text)
    assert [(block.section, block.line, block.language, block.text) for block in page.blocks] == [
        ("p#a-b-c", 5, "sh", "# [no](link)\n"),
        ("p#a-b-c-1", 9, "", "```\n"),
    ]
    assert page.links == ["z#w"]
    with pytest.raises(ValueError, match="never closed"):
        pages.parse("p", "```sh\nx\n")


def test_a_shell_snippet_is_split_into_all_its_commands():
    found = shell.commands("A=1 a '#\n|' \\\n [--b c] > d | e $(f -g)  # h\nexport I=2")
    assert [(command.variables, command.words) for command in found] == [
        ([], ["f", "-g"]),
        (["A"], ["a", "#\n|", "--b", "c"]),
        ([], ["e"]),
        (["I"], []),
    ]
