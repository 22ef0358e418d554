import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()


def test_the_manual_leads_to_a_tested_plugin_in_under_40_lines(tmp_path):
    files = dict(re.findall(r"`([\w.-]+)`:\n\n```(?:python|toml)\n(.*?)```", PAGE, re.DOTALL))
    (commands,) = re.findall(r"```sh\n(pip install \.\n.*?)```", PAGE, re.DOTALL)
    assert len(files) == 4
    assert "".join([*files.values(), commands]).count("\n") < 40

    folder, site = tmp_path / "plugin", str(tmp_path / "site")
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_text(content)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PIP_TARGET": site, "PYTHONPATH": site}
    result = subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d+ passed", result.stdout)
    assert "Ask [REDACTED:badge]." in result.stdout
