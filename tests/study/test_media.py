import shutil
from io import StringIO

import pytest
from media_files import write_media_file, write_media_items
from rich.console import Console

import popl
from popl.study import AdaptiveStudy, run_session
from popl.study._fitting import FitWorker


def answer_questions(study, count, name=None):
    """Return the terminal's output."""
    console = Console(file=StringIO(), width=400)
    session = study.open_session(study.store.get_or_create_person(name))
    run_session(study, session, ["1"] * count, console, on_change=lambda: None)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("missing.png", "is not a file"),
        ("directory.png", "is not a file"),
        ("../outside.png", "leads outside"),
        ("..\\outside.png", "leads outside"),
        ("{}/outside.png", "leads outside"),
        ("link.png", "leads outside"),
        ("parent/outside.png", "leads outside"),
        ("https://example.org/a.png", "is a URL"),
        ("a.tiff", "unsupported type"),
        ("table.png", "unsupported type"),
        ("large.png", "limit for image files is 20 MB"),
        ("empty.png", "is an empty file"),
        ("", "is empty"),
    ],
)
def test_unusable_file_is_refused_with_its_row(tmp_path, directory, path, expected):
    items = write_media_items(root := tmp_path / "study", count=2)
    (root / "link.png").symlink_to(write_media_file(tmp_path / "outside.png"))
    (root / "parent").symlink_to(tmp_path)
    (root / "table.png").symlink_to(items)
    (root / "directory.png").mkdir()
    (root / "empty.png").touch()
    with (root / "large.png").open("wb") as file:
        file.truncate(20 * 10**6 + 1)
    items.write_text(f"{items.read_text()}last,{path.format(tmp_path)},\n")
    with pytest.raises(popl.InputError, match=f"items.csv, (row|line) 4: .*{expected}"):
        AdaptiveStudy(None, items, directory)
    assert not directory.exists()


def test_replaced_content_is_refused_and_a_renamed_file_is_not(tmp_path, directory):
    items = write_media_items(tmp_path, count=2)
    with AdaptiveStudy(None, items, directory) as study:
        output = answer_questions(study, 1)
    assert "Steps from 0" in output
    assert str(tmp_path)[:20] in output
    (tmp_path / "clips").rename(tmp_path / "renamed")
    items.write_text(items.read_text().replace("clips/", "renamed\\"))
    with AdaptiveStudy(None, items, directory) as study:
        assert study.export_tables().answer_count == 1
    write_media_file(tmp_path / "renamed/secret-model-0.png", 5)
    with pytest.raises(popl.InputError, match="'seg-0' had another file"):
        AdaptiveStudy(None, items, directory)


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"item": None, "alt": None},
        {"item": None, "title": "Poster {}", "price": "1{}.5"},
        {"item": None, "text": "A caption of {}", "prompt": "Draw"},
        {"prompt": "Draw"},
    ],
)
def test_next_round_finds_the_media_from_the_export_alone(tmp_path, directory, columns):
    with AdaptiveStudy(None, write_media_items(tmp_path / "study", **columns), directory) as study:
        answer_questions(study, 6)
        export, expected = study.export_tables(), study.snapshot.cards.create_question(0, 1)
    assert not any(name in repr(expected) for name in ("seg-", "secret-model"))
    shutil.rmtree(tmp_path / "study")
    prefs = popl.read_preferences(export.answers_path, export.items_path)
    crowd = popl.fit(prefs, size=10, generations=1)
    with AdaptiveStudy(crowd, export.items_path, tmp_path / "next") as study:
        assert study.snapshot.cards.create_question(0, 1) == expected
        assert (tmp_path / "next" / expected.media["left"].url).is_file()


def test_study_report_has_the_images_and_no_pick_across_prompts(tmp_path, directory):
    items = write_media_items(tmp_path, count=4, prompt="Draw {}")
    items.write_text(items.read_text().replace("Draw 2", "Draw 0").replace("Draw 3", "Draw 1"))
    with AdaptiveStudy(None, items, directory) as study:
        for person in range(8):
            answer_questions(study, 2, f"person {person}")
        page = FitWorker(directory, study.dataset, study.settings, False).create_file("report.html").decode()
    assert 'alt="Steps from 0" src="data:image/webp;base64,' in page
    assert "These items answer different prompts" in page
    assert str(tmp_path) not in page
