"""What ten `match` classifiers add to `redact`, JSONL file to file.

Usage: bench_classifiers.py [NODES]. Three lines in a hundred match one of them.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness import met, race, report
from nodes import POLICY, make_nodes, with_addresses, write_nodes
from phase_memory import Runtime
from phase_memory.config.plugins import activate

RULES = {
    "health": {"terms": ["chemotherapy", "insulin", "blood test", "diagnosis"]},
    "legal": {"terms": ["subpoena", "lawsuit", "attorney"]},
    "payroll": {"terms": ["salary", "payslip", "severance"]},
    "religion": {"terms": ["mosque", "synagogue", "baptism"]},
    "union": {"terms": ["trade union", "picket"]},
    "deals": {"terms": ["acquisition", "blue falcon"]},
    "patients": {"patterns": [r"\bMRN-\d{6}\b"]},
    "cases": {"patterns": [r"\bCASE/\d{4}/\d{3}\b"]},
    "pci": {"finds": ["card", "iban"]},
    "hr": {"ids": ["hr/*"]},
}
MATCHING = ["insulin", "a lawsuit", "her salary", "MRN-123456", "4111 1111 1111 1111"]


def with_matches(nodes: Iterator[dict]) -> Iterator[dict]:
    for number, node in enumerate(nodes):
        words = MATCHING[number % len(MATCHING)]
        yield node if number % 33 else node | {"text": f"About {words}. {node['text']}"}


def compare(source: Path, count: int, title: str, redactors: list | None) -> None:
    policy = POLICY | {"denied_labels": [*POLICY["denied_labels"], *RULES]}
    ten = [activate("classifiers", "match", {"label": x, **rule}) for x, rule in RULES.items()]
    withheld, cpu = {}, defaultdict(list)

    def contender(name: str, classifiers: list):
        runtime = Runtime(policy=policy, redactors=redactors, classifiers=classifiers)

        def work() -> None:
            start = time.process_time()
            withheld[name] = runtime.redact(source, source.with_name("out.jsonl")).data["withheld"]
            cpu[name].append(time.process_time() - start)

        return work

    seconds = race({name: contender(name, each) for name, each in (("none", []), ("ten", ten))})
    report(f"{title}, by the number of classifiers", seconds, count, "nodes")
    added, added_cpu = seconds["ten"] / seconds["none"] - 1, min(cpu["ten"]) / min(cpu["none"]) - 1
    verdict = met(added <= 0.5)
    print(f"  -> ten add {added:.0%} (target 50%: {verdict}), and {added_cpu:.0%} of CPU time")
    print(f"     they withhold {withheld['ten'] - withheld['none']:,} more nodes")


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "nodes.jsonl")
        write_nodes(source, with_matches(with_addresses(make_nodes(count))))
        compare(source, count, "redact with scrubbing", None)
        compare(source, count, "redact without scrubbing", [])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
