"""`redact` on Spark 4. Lines stay in Arrow buffers, so no row becomes a Python object.

Run `pip install ".[spark]"` on the driver and the executors, and install any plugins that the
config names there too. What `Runtime.redact_job` says about keys and paths applies here.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import AccumulatorParam, TaskContext
from pyspark.sql import DataFrame

from phase_memory import Envelope, InvalidInput, Runtime
from phase_memory.runtime.batches import BatchRedactor, Totals

T = TypeVar("T")
Place = tuple[int, int]
"""A batch's partition, and its number there."""
Step = Callable[[Place, bytes], tuple[bytes, T]]
"""From a batch of JSONL to the lines to write and a result."""


def redact(
    runtime: Runtime,
    lines: DataFrame,
    output: str,
    *,
    policy_context: Mapping[str, Any] | None = None,
    actor: str | None = None,
    source_ref: str | None = None,
) -> Envelope:
    """Write the redacted `lines`, as from `spark.read.text(path)`, to the new folder `output`.

    The folder gets the lines that `Runtime.redact` would write, in the order of the partitions. The
    log gets an `intent`, and then one event with the job's counts, which stay right when a task is
    retried.

    The input is read twice, so it must be the same, in the same partitions, each time. If it has
    edges or derived records, a third read finds the memories they refer to, and every task holds
    those in memory. It has been tested only with executors on one machine.
    """
    if [kind for _, kind in lines.dtypes] != ["string"]:
        raise InvalidInput("lines must be one column of strings, as from spark.read.text(path)")

    def job(redactor: BatchRedactor) -> Iterable[Totals]:
        surveys = _run(lines, _collector(lambda _, batch: redactor.survey(batch)))
        first_rows, row = {}, 1
        for place in sorted(surveys):
            first_rows[place], row = row, row + surveys[place][0]
        links = {}
        if wanted := {id for _, ids in surveys.values() for id in ids}:
            find = _collector(lambda place, batch: redactor.find(batch, wanted, first_rows[place]))
            links = _run(lines, find)
        informed = redactor.knowing(link for found in links.values() for link in found)

        def write(place: Place, batch: bytes) -> tuple[bytes, Totals]:
            return informed(batch, first_rows[place])

        return _run(lines, write, output).values()

    return runtime.redact_job(
        job, policy_context=policy_context, actor=actor, source_ref=source_ref
    )


def _collector(look: Callable[[Place, bytes], T]) -> Step[T]:
    return lambda place, batch: (b"", look(place, batch))


class _ByPlace(AccumulatorParam[dict[Place, Any]]):
    """A task that is run again overwrites its own results, where a sum would count them twice."""

    def zero(self, value: dict[Place, Any]) -> dict[Place, Any]:
        return {}

    def addInPlace(  # noqa: N802 - Spark's name
        self, value1: dict[Place, Any], value2: dict[Place, Any]
    ) -> dict[Place, Any]:
        value1.update(value2)
        return value1


def _run(lines: DataFrame, step: Step[T], output: str | None = None) -> dict[Place, T]:
    results = lines.sparkSession.sparkContext.accumulator({}, _ByPlace())

    def partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task is not None
        for number, batch in enumerate(batches):
            place = (task.partitionId(), number)
            written, result = step(place, _join(batch.column(0)))
            results.add({place: result})
            yield pa.record_batch([_split(written)], ["value"])

    writer = lines.mapInArrow(partition, "value string").write
    if output is None:
        writer.format("noop").mode("append").save()
    else:
        writer.text(output)
    by_place: dict[Place, T] = results.value
    return by_place


def _join(column: pa.Array) -> bytes:
    rows = pa.ListArray.from_arrays([0, len(column)], column.fill_null("").cast(pa.binary()))
    joined: bytes = pc.binary_join(rows, b"\n")[0].as_py()
    return joined


def _split(lines: bytes) -> pa.Array:
    return pc.split_pattern(pa.array([lines], pa.binary()), b"\n").flatten()[:-1].cast(pa.string())
