"""The `presidio` redactor and the `otlp` sink, beside their libraries used directly."""

import sys
from importlib.util import find_spec
from pathlib import Path

import orjson
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
from presidio_analyzer.nlp_engine import NlpEngineProvider

from harness import race, ratio, report
from nodes import make_nodes
from phase_memory import Runtime
from phase_memory.testing import RecordingSink
from phase_memory_otlp import OtlpSink
from phase_memory_otlp.ocsf import to_ocsf
from phase_memory_presidio import PresidioRedactor

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "plugins/tests")]
from servers import OtlpReceiver


def bench_presidio(count: int) -> None:
    texts = [node["text"] for node in make_nodes(count)]
    model = {"lang_code": "en", "model_name": "en_core_web_sm"}
    provider = NlpEngineProvider(nlp_configuration={"nlp_engine_name": "spacy", "models": [model]})
    stock = BatchAnalyzerEngine(AnalyzerEngine(nlp_engine=provider.create_engine()))
    redactor, entities = PresidioRedactor(), ["PERSON", "LOCATION"]
    contenders = {
        "presidio plugin": lambda: redactor.find(texts),
        "BatchAnalyzerEngine": lambda: stock.analyze_iterator(texts, "en", 64, entities=entities),
    }
    seconds = race(contenders, rounds=3)
    report(f"Names and places in {count} texts", seconds, count, "texts")
    ratio(seconds, "presidio plugin", ["BatchAnalyzerEngine"], None)


def bench_otlp(count: int) -> None:
    recorder, nodes = RecordingSink(), list(make_nodes(20))
    runtime = Runtime(sinks=[recorder])
    for _ in range(count):
        runtime.plan_activation(nodes)
    with OtlpReceiver() as receiver:
        sink, provider = OtlpSink(receiver.url), LoggerProvider()
        exporter = OTLPLogExporter(f"{receiver.url}/v1/logs")
        provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
        logger = provider.get_logger("bench")
        contenders = {
            "otlp plugin": lambda: [sink.write([event]) for event in recorder.events],
            "OpenTelemetry SDK": lambda: [
                logger.emit(body=orjson.dumps(to_ocsf(event, "bench")).decode())
                for event in recorder.events
            ],
        }
        seconds = race(contenders, rounds=5)
        if len(receiver.exports) != 2 * 5 * count:
            sys.exit("an export was lost")
    report(f"{count} events, each in an export of its own", seconds, count, "events")
    ratio(seconds, "otlp plugin", ["OpenTelemetry SDK"], None)


if __name__ == "__main__":
    bench_otlp(300)
    if find_spec("en_core_web_sm"):  # else Presidio would download it
        bench_presidio(5)
        bench_presidio(300)
    else:
        print("\nen_core_web_sm is not installed; .ci/install-plugin-tools adds it")
