import shutil

import pytest

import people


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    return people.plant(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def workspace(planted, tmp_path):
    return shutil.copytree(planted, tmp_path / "workspace")
