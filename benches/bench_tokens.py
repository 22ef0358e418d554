"""The default token estimate beside real tokenizers: its ratio to their counts, and its speed.

SmolLM2's tokenizer is downloaded from Hugging Face; the others come with their packages.
"""

from functools import partial
from importlib.resources import files

import bpe_openai
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer

from harness import race, ratio, report
from phase_memory.recall.tokens import estimate_tokens
from token_samples import passages


def encoders():
    tekken = Tekkenizer.from_file(str(files("mistral_common") / "data" / "tekken_240911.json"))
    real = {
        "o200k": bpe_openai.get_encoding("o200k_base").encode,
        "cl100k": bpe_openai.get_encoding("cl100k_base").encode,
        "Tekken": partial(tekken.encode, bos=False, eos=False),
    }
    try:
        smol = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").compile()
    except Exception as error:  # the hub's client raises errors of many families
        print(f"\nSmolLM2 is skipped: its tokenizer cannot be downloaded ({type(error).__name__})")
        return real
    return real | {"SmolLM2": lambda text: smol.encode(text, add_special_tokens=False).ids}


def accuracy(samples, real):
    print("\nestimate / real count: over all passages (and for the passage counted lowest)")
    print(f"  {'':<20}" + "".join(f"{name:>14}" for name in real))
    for kind, texts in samples.items():
        estimates, row = [estimate_tokens(text) for text in texts], ""
        for encode in real.values():
            counts = [len(encode(text)) for text in texts]
            lowest = min(ours / theirs for ours, theirs in zip(estimates, counts, strict=True))
            row += f"{sum(estimates) / sum(counts):>7.2f} ({lowest:.2f})"
        print(f"  {kind:<20}{row}")


def speed(texts, real):
    counters = {"estimate_tokens": estimate_tokens} | real
    seconds = race({name: lambda f=f: list(map(f, texts)) for name, f in counters.items()})
    report("passages of 300 characters of Python", seconds, len(texts), "texts")
    ratio(seconds, "estimate_tokens", list(real), None)


if __name__ == "__main__":
    samples, real = passages(), encoders()
    accuracy(samples, real)
    speed(samples["Python"], real)
