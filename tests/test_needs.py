"""A test that needs more than Python cannot join `make test` unnoticed."""

import shutil
import subprocess

import pytest

from tests.needs import need_programs, need_root


def test_outside_the_lab_asking_for_root_or_a_program_fails_even_if_it_is_there():
    for ask in (need_root, lambda: need_programs("sh")):
        with pytest.raises(pytest.fail.Exception, match="mark it"):
            ask()


def test_outside_the_lab_not_even_a_child_process_finds_a_system_program():
    assert subprocess.run(["sh", "-c", "uname"], capture_output=True).returncode == 127


@pytest.mark.lab
def test_the_lab_finds_system_programs():
    assert shutil.which("uname")
