"""The C++, Python, CMake, TOML and JSON snippets."""

import json
import os
import re
import sys

import pages
import pytest

ENGINE = re.compile(r"^(from|import) .*\b(sglang|torch|transformers|vllm)\b", re.M)
ENGINE_TESTS = {"docs/transformers.md": "tests/engines/transformers/test_prefix_manual.py"}
BUILT_PROJECTS = ("tests/package/consumer", "tests/package/parent", "examples/tair")


def test_the_cpp_snippets_compile_against_the_public_headers(box):
    includes = ["#include <chrono>", "#include <fstream>", '#include "surroundings.hpp"']
    classes = []
    for number, block in enumerate(pages.blocks("cpp")):
        includes += re.findall(r"^#include.*", block.text, re.M)
        body = re.sub(r"^#include.*", "", block.text, flags=re.M)
        body = re.sub(r"<<<(.*)>>>", r"(\1)", body)
        if "int main()" not in body:
            body = f"void run() {{ {body}}}"
        classes += [
            f"struct Snippet{number} : kvactor::docs::Surroundings {{",
            f'#line {block.line} "{block.page}"',
            body,
            "};",
        ]
    literals = ["using namespace kvactor::literals;", "using namespace std::chrono_literals;"]
    box.run(
        os.environ.get("CXX", "c++"),
        *("-std=c++20", "-fsyntax-only", "-Wall", "-Werror"),
        *("-Wno-unused-variable", "-Wno-unused-but-set-variable"),
        *("-I", pages.ROOT / "include", "-I", pages.ROOT / "tests/docs", "-x", "c++", "-"),
        stdin="\n".join(includes + literals + classes),
    )


@pytest.mark.parametrize("page", sorted({block.page for block in pages.blocks("python")}))
def test_the_python_snippets_of_a_page_run_as_one_program(page, box):
    program = ""
    for block in pages.blocks("python"):
        if block.page == page:
            # So that a traceback has the page's line numbers.
            program += "\n" * (block.line - 1 - program.count("\n")) + block.text
    if ENGINE.search(program):
        compile(program, page, "exec")
        assert page in (pages.ROOT / ENGINE_TESTS[page]).read_text()
    else:
        box.run(sys.executable, "-", stdin=program)


def statements(text):
    """Without comments, or the name of the target that links."""
    text = re.sub(r"(?<=target_link_libraries\()\w+", "", re.sub(r"#.*", "", text))
    return {" ".join(statement.split()) for statement in re.findall(r"\w+\([^)]*\)|\S+", text)}


@pytest.mark.parametrize("block", pages.blocks("cmake"), ids=str)
def test_a_cmake_snippet_is_part_of_a_project_that_the_package_tests_use(block):
    projects = [(pages.ROOT / folder / "CMakeLists.txt").read_text() for folder in BUILT_PROJECTS]
    assert any(statements(block.text) <= statements(project) for project in projects)


@pytest.mark.parametrize("block", pages.blocks("toml"), ids=str)
def test_a_configuration_is_accepted_without_a_warning(block, box):
    box.check_configuration(block.text)


@pytest.mark.parametrize("block", pages.blocks("json"), ids=str)
def test_json_parses_whole_or_by_lines(block):
    try:
        json.loads(block.text)
    except json.JSONDecodeError:
        for line in block.text.splitlines():
            json.loads(line)
