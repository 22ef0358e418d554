import os

import pytest

from manual import follow


def test_a_reader_can_follow_the_page(tmp_path):
    find_opa = pytest.importorskip("servers").find_opa
    pytest.importorskip("phase_memory_cedar")
    if not find_opa():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("OPA is not installed; .ci/install-plugin-tools adds it")
    follow("docs/guides/policy.md", tmp_path)
