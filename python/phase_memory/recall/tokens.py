"""The default token count for `max_tokens` budgets: an estimate that needs no tokenizer.

It leans high, because a prompt that overflows costs more than one memory left out.
benches/bench_tokens.py compares it with real tokenizers.
"""

from phase_memory import _kernels

# Sixteenths of a token for each byte of UTF-8. A later row overrides an earlier one.
_COSTS = [
    (range(0x80), 10),  # capitals, punctuation and line breaks
    (b" ", 1),  # joins the word that follows
    (range(0x61, 0x7B), 4),  # small letters
    (b"ehot", 3),  # common in English, whose words are mostly one token
    (b"jkqxzJKQXZ", 20),  # rare in English, so a sign of another language or of base64
    (b"0123456789", 18),  # a token each to many models, and they break up the letters around them
    (range(0x80, 0xC0), 0),  # the first byte of a character pays for all of it
    (range(0xC0, 0xF0), 20),  # accented Latin, CJK, symbols and every script not named below
    (range(0xCE, 0xDC), 14),  # Greek, Armenian, Hebrew, Arabic
    (range(0xD0, 0xD4), 9),  # Cyrillic
    ([0xE0], 18),  # the scripts of India, Thai
    ([0xE1], 36),  # Vietnamese tones, Ethiopic, Georgian, Khmer
    (range(0xF0, 0x100), 56),  # emoji and rare ideographs
]
_COST_OF = {byte: cost for first_bytes, cost in _COSTS for byte in first_bytes}
_TABLE = bytes(_COST_OF[byte] for byte in range(256))


def estimate_tokens(text: str) -> int:
    """Roughly how many tokens a language model makes of `text`: 0 only if it is empty.

    It adds up a fixed cost for each character. That leans high for English, but is no upper bound.
    Random letters and some scripts, such as Tamil and Amharic, come out up to 40% short. For other
    non-English text, a model with an English-only vocabulary can need twice the estimate. For
    Arabic, Hindi or Thai, a multilingual model may need less than half the estimate.
    """
    return (_kernels.active.weigh(text.encode("utf-8", "surrogatepass"), _TABLE) + 15) // 16
