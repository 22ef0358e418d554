"""Redacts on two executor processes, one task failing once. Usage: spark_job.py FOLDER."""

import json
import os
import sys
from pathlib import Path

from pyspark import TaskContext
from pyspark.sql import SparkSession

from phase_memory import Runtime
from phase_memory.integrations import spark as governed
from phase_memory.ports import Decision


class Gateway:
    """Refuses the label `hr`, and fails once, in the second batch of a task that is writing."""

    def __init__(self, folder):
        self.folder = folder

    def decide(self, requests):
        if (task := TaskContext.get()) is not None:
            attempt = self.folder / f"asked-{task.partitionId()}-{task.attemptNumber()}"
            if attempt.name == "asked-1-0" and attempt.exists():
                raise ConnectionError("down")
            attempt.write_text(str(os.getppid()))
        return [Decision(not (r.node_class and "hr" in r.node_class.labels)) for r in requests]


def main(folder):
    from spark_job import Gateway  # under the name by which the executors can import it

    spark = (
        SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.scheduler.minRegisteredResourcesRatio", "1")
        .config("spark.cores.max", "2")
        .config("spark.sql.files.maxPartitionBytes", "100k")
        .config("spark.sql.execution.arrow.maxRecordsPerBatch", "300")
        .getOrCreate()
    )
    runtime, source = Runtime(gateway=Gateway(folder)), folder / "in.jsonl"
    governed.redact(runtime, spark.read.text(str(source)), str(folder / "out"))
    runtime.redact(source, folder / "single.jsonl")
    (folder / "events.json").write_text(json.dumps(runtime.sinks[0].events))
    spark.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
