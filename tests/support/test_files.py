import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from popl.support import InputError, atomic_output, escape_controls, require_extra, validate_output_path
from popl.support._errors import _EXTRAS


def test_keyboard_interrupt_preserves_the_old_file_and_removes_temporary_files(tmp_path):
    def write_and_interrupt():
        with atomic_output(tmp_path / "model") as temporary_path:
            temporary_path.write_text("partial")
            raise KeyboardInterrupt

    (tmp_path / "model").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "model").touch(0o600)
    with atomic_output(tmp_path / "model") as temporary_path:
        temporary_path.write_text("new")
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o600


def test_symlink_to_an_input_is_rejected_as_output(tmp_path):
    (tmp_path / "pairs.csv").touch()
    (tmp_path / "link").symlink_to(tmp_path / "pairs.csv")
    with pytest.raises(InputError, match="also an input"):
        validate_output_path(tmp_path / "link", None, tmp_path / "pairs.csv")


def test_control_characters_are_escaped():
    assert escape_controls("a\x1b[2J\r\u202eé\n") == "a\\x1b[2J\\r\\u202eé\n"


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(_EXTRAS, "web", ("not_a_real_module",))
    with pytest.raises(InputError, match=r'pip install "\.\[web\]"'):
        require_extra("web", "This")


@pytest.mark.parametrize(
    ("version", "expected_message"), [((3, 14), "In the source directory"), ((3, 15), "no build for Python 3.15")]
)
def test_the_error_for_missing_ray_depends_on_the_python_version(monkeypatch, version, expected_message):
    monkeypatch.setitem(_EXTRAS, "cluster", ("not_a_real_module",))
    monkeypatch.setattr("popl.support._errors.sys", SimpleNamespace(version_info=version))
    with pytest.raises(InputError, match=expected_message):
        require_extra("cluster", "This")


def test_temporary_files_are_removed_only_after_their_process_exits(tmp_path):
    code = "import os, sys; from popl.support import atomic_output\nwith atomic_output(sys.argv[1]): os._exit(1)"
    with atomic_output(tmp_path / "slow.csv") as temporary_path:
        subprocess.run([sys.executable, "-c", code, tmp_path / "killed.csv"])
        assert len(list(tmp_path.glob("*/killed.csv"))) == 1
        with atomic_output(tmp_path / "next.csv"):
            temporary_path.write_text("complete")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["next.csv", "slow.csv"]
