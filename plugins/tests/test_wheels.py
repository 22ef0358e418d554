"""Each plugin as a user gets it: from a wheel, in a clean environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from phase_memory import ConfigError
from phase_memory_ner import NerRedactor
from phase_memory_ner.files import fetch_description
from phase_memory_ner.redactor import DEFAULT_MODEL, DEFAULT_REVISION
from support import jsonl, node

ROOT = Path(__file__).parents[2]
NODES = [node("1", "Dana Reyes lives in Lisbon."), node("2", "Layoffs.", labels=["restricted"])]
PLAIN = [each["text"] for each in NODES]
GATEWAY, SINK = '[gateway]\nuse = "allow-all"\n', '[[sinks]]\nuse = "memory"\n'


class Plugin(NamedTuple):
    """Both functions take `fixture(name)`. `works` also takes the texts that were recalled."""

    config: Callable
    works: Callable


PLUGINS = {
    "cedar": Plugin(
        lambda _: f'{SINK}[gateway]\nuse = "cedar"\npolicy = "{ROOT}/plugins/cedar/example.cedar"',
        lambda _, texts: texts == PLAIN[:1],
    ),
    "ner": Plugin(
        lambda fixture: (
            f'{GATEWAY}{SINK}[[redactors]]\nuse = "ner"\nmodel_folder = "{fixture("ner_folder")}"'
        ),
        lambda _, texts: texts[0] == "[REDACTED:person] lives in Lisbon.",
    ),
    "opa": Plugin(
        lambda fixture: f'{SINK}[gateway]\nuse = "opa"\nurl = "{fixture("start_opa")().url}"',
        lambda _, texts: texts == PLAIN[:1],
    ),
    "otlp": Plugin(
        lambda fixture: f'{GATEWAY}[[sinks]]\nuse = "otlp"\nurl = "{fixture("receiver").url}"',
        lambda fixture, _: len(fixture("receiver").records()) == 1,
    ),
    "postgres": Plugin(
        lambda fixture: GATEWAY + fixture("postgres").tables(),
        lambda fixture, _: len(fixture("postgres").events()) == 1,
    ),
    "presidio": Plugin(
        lambda fixture: (
            f'{GATEWAY}{SINK}[[redactors]]\nuse = "presidio"\n'
            f'model_folder = "{fixture("model_folder")}"'
        ),
        lambda _, texts: texts[0] == "[REDACTED:person] lives in [REDACTED:location].",
    ),
}


def tool(*arguments, cwd=ROOT):
    subprocess.run([sys.executable, "-m", *arguments], cwd=cwd, check=True)


class Environment:
    def __init__(self, folder):
        self.folder = folder
        tool("venv", "--without-pip", folder)

    def pip(self, *arguments):
        tool("pip", "--python", self.folder, "--quiet", *arguments, cwd=self.folder)

    def recall(self, workspace, config):
        """The finished process. Its standard error also lists every module that it imported."""
        (workspace / "phase-memory.toml").write_text(config)
        command = [self.folder / "bin" / "phase-memory", "activate", "-", "--json"]
        return subprocess.run(
            [*command, "--actor", "agent:test"],
            input=jsonl(NODES).decode(),
            cwd=workspace,
            env={"PYTHONVERBOSE": "1", "HOME": str(workspace), "PATH": os.defpath},
            capture_output=True,
            text=True,
            check=False,
        )


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    tool("maturin", "build", "--release", "--quiet", "--out", wheels)
    environment = Environment(tmp_path_factory.mktemp("clean"))
    environment.pip("install", "--no-compile", *wheels.glob("*.whl"))
    yield environment
    shutil.rmtree(environment.folder)  # hundreds of megabytes


@pytest.fixture
def ner_folder():
    try:
        NerRedactor()
    except ConfigError as error:
        if os.environ.get("CI") or "cannot be downloaded" not in str(error):
            raise
        pytest.skip(f"{DEFAULT_MODEL} cannot be downloaded")
    return fetch_description(DEFAULT_MODEL, DEFAULT_REVISION)


def texts(result):
    assert result.returncode == 0, result.stderr[-2000:]
    return [each["text"] for each in json.loads(result.stdout)["data"]["selected"]]


def test_every_plugin_has_a_row():
    assert PLUGINS.keys() == {path.parent.name for path in ROOT.glob("plugins/*/pyproject.toml")}


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugin_is_inert_until_configured_and_missed_once_gone(name, request, clean, tmp_path):
    plugin, fixture = PLUGINS[name], request.getfixturevalue
    config, module = plugin.config(fixture), f"import 'phase_memory_{name}'"
    tool("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT / "plugins" / name)
    clean.pip("install", "--no-compile", *tmp_path.glob("*.whl"))

    inert = clean.recall(tmp_path, GATEWAY + SINK)
    assert texts(inert) == PLAIN
    assert not plugin.works(fixture, PLAIN)
    assert module not in inert.stderr

    active = clean.recall(tmp_path, config)
    assert plugin.works(fixture, texts(active))
    assert module in active.stderr
    assert str(ROOT / "python") not in active.stderr

    clean.pip("uninstall", "--yes", f"phase-memory-{name}")
    refused = clean.recall(tmp_path, config)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert f"'{name}': is not installed; run `pip install ./plugins/{name}`" in refused.stderr
