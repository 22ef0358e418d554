import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from logs import require
from phase_memory import backend
from support import EMAIL, jsonl


@pytest.mark.skipif(backend() != "rust", reason="a cluster is slow to start; once is enough")
def test_two_executors_write_what_one_machine_writes_though_a_task_is_retried(tmp_path):
    require(find_spec("pyspark") and shutil.which("java"), "Java and the extra `spark`")
    records = [
        {
            "text": f"記憶 {at} {EMAIL}",
            "labels": ["hr" if at % 3 == 0 else "it"],
            "secret": at == 3998,
        }
        for at in range(4000)
    ]
    records[1]["derived_from"] = [3999]
    records += [{"source": 3, "target": 5}, {"source": 3, "target": 3999}]
    (tmp_path / "in.jsonl").write_bytes(jsonl(records).replace(b"\n", b"\n\n", 5))
    here = Path(__file__).parent
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_WORKER_DIR": str(tmp_path / "workers"),
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(here),
    }
    command = [sys.executable, here / "spark_job.py", tmp_path]
    subprocess.run(command, cwd=tmp_path, env=os.environ | environment, check=True, timeout=600)

    written = b"".join(part.read_bytes() for part in sorted((tmp_path / "out").glob("part-*")))
    assert written == (tmp_path / "single.jsonl").read_bytes()
    assert (tmp_path / "asked-1-1").exists()
    assert len({attempt.read_text() for attempt in tmp_path.glob("asked-*")}) >= 2
    intent, done, _, single = json.loads((tmp_path / "events.json").read_text())
    assert (intent["stage"], done["stage"]) == ("intent", "done")
    assert done["details"] == single["details"]
    assert done["details"]["withheld_by_reason"] == {
        "gateway": 1334,
        "secret": 1,
        "denied_source": 1,
    }
