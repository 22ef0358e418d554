"""What the benchmarks share: timing contenders in turns, and printing them beside a target."""

import time
from collections.abc import Callable, Mapping


def race(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    prepare: Callable[[str], object] | None = None,
) -> dict[str, float]:
    """Each contender's best time in seconds. They take turns, so noise falls on all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, work in contenders.items():
            if prepare:
                prepare(name)
            start = time.perf_counter()
            result = work()
            best[name] = min(best[name], time.perf_counter() - start)
            del result  # freed outside the timed span
    return best


def report(title: str, seconds: Mapping[str, float], amount: float, unit: str) -> None:
    print(f"\n{title}")
    for name, taken in sorted(seconds.items(), key=lambda item: item[1]):
        print(f"  {name:<40}{amount / taken:>14,.0f} {unit}/s{taken * 1000:>12,.2f} ms")


def met(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def ratio(seconds: Mapping[str, float], ours: str, peers: list[str], target: float | None) -> None:
    """Print how many times faster we are than the fastest of `peers`."""
    peer = min(peers, key=seconds.__getitem__)
    times = seconds[peer] / seconds[ours]
    verdict = f" (target {target:g}x: {met(times >= target)})" if target else ""
    print(f"  -> {ours} is {times:.2f}x {peer}{verdict}")
