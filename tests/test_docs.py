"""The manual's examples run, and its links lead somewhere."""

import contextlib
import re
import shlex
from pathlib import Path

import pytest

from streampca.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name)
def test_examples_run(page, reference, tmp_path):
    for recording in ("zebrafish.h5", "mouse.h5", "haxby", "zebrafish-frames"):
        (tmp_path / recording).symlink_to(reference / recording)
    names = {}
    with contextlib.chdir(tmp_path):
        for language, text in EXAMPLE.findall(page.read_text()):
            if language == "python":
                exec(compile(text, page.name, "exec"), names)
                continue
            for line in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.MULTILINE):
                program, *words = shlex.split(line, comments=True)
                assert program == "streampca" and not main(words), line


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
