"""What the tests need from outside the project. CI has all of it, so there a lack is a failure."""

import os
import shutil

import pytest


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("SENONE_TEST_ALL") else pytest.skip)(f"needs {what}")


def need_programs(*names):
    for name in names:
        need(shutil.which(name), f"{name} on PATH")
