import json
import re

import pytest

from popl import InputError, read_preferences


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes, or a list of records as JSON Lines, and returns the path."""

    def write_content(content, name="pairs.csv"):
        if isinstance(content, list):
            content, name = "".join(json.dumps(record) + "\n" for record in content), name.replace(".csv", ".jsonl")
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def format_pairs():
    """A function that formats each comparison as "chosen>rejected", with "=" for a tie and "none" for OUTSIDE."""

    def format_comparisons(prefs):
        labels = [*prefs.items.list_labels(), "none"]
        rows = zip(prefs.chosen, prefs.rejected, prefs.tie, strict=True)
        return [labels[first] + ">="[int(tie)] + labels[second] for first, second, tie in rows]

    return format_comparisons


@pytest.fixture
def list_annotators():
    return lambda prefs: [None if code < 0 else prefs.annotator_ids[int(code)] for code in prefs.annotator]


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(**sheets):
        import xlsxwriter

        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for row_index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                    sheet.write_row(row_index, 0, row)
        return tmp_path / "book.xlsx"

    return write_sheets


@pytest.fixture
def read_with_suggestions():
    """A function that expects an InputError, and rereads the source with `option_count` options from its message."""

    def read_twice(source, option_count=1, *, skip=0, **arguments):
        with pytest.raises(InputError) as error_info:
            read_preferences(source, **arguments)
        options = re.findall(r"--(column|layout) ('[^']*'|\S+?)(?=[.,;]?(?:\s|$))", str(error_info.value))
        columns = {role: [names] for role, names in arguments.pop("columns", {}).items()}
        assert len(options) >= skip + option_count, error_info.value
        for flag, value in options[skip : skip + option_count]:
            role, _, name = value.strip("'").partition("=")
            arguments.update(layout=role) if flag == "layout" else columns.setdefault(role, []).append(name)
        return read_preferences(source, columns=columns, **arguments)

    return read_twice
