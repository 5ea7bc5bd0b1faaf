import inspect
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
REFERENCE = runpy.run_path(ROOT / "scripts" / "api_reference.py")
ENTRIES = dict(entry for heading in REFERENCE["PUBLIC_NAMES"] for entry in REFERENCE["resolve_entries"](heading))


def test_api_reference_matches_the_docstrings():
    assert REFERENCE["PAGE_PATH"].read_text("utf-8") == REFERENCE["render_page"]()


def test_every_public_function_documents_its_arguments_and_result():
    for name, entry in ENTRIES.items():
        docstring = inspect.getdoc(entry)
        if (parameters := REFERENCE["get_parameters"](entry)) is not None:
            documented_names = re.findall(r"(?m)^ {4}(\w+):", docstring.partition("Returns:")[0])
            assert sorted(documented_names) == sorted(parameter.name for parameter in parameters), name
            has_result = not inspect.isclass(entry) and REFERENCE["get_signature"](entry).return_annotation is not None
            assert ("Returns:" in docstring) == has_result, name


@pytest.mark.parametrize(
    "page_path", [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")], ids=lambda path: path.name
)
def test_relative_links_and_anchors_resolve(page_path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_path.read_text("utf-8")):
        target_path = page_path.parent / target if target else page_path
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target_path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
