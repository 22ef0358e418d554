"""The default token count for `max_tokens` budgets: an estimate that needs no tokenizer."""

_SIXTEENTHS = bytes(
    4 if byte in b"abcdefghijklmnopqrstuvwxyz " else 12 if byte < 128 else 8 for byte in range(256)
)


def estimate_tokens(text: str) -> int:
    """Roughly how many tokens a language model makes of `text`: 0 only if it is empty."""
    return (sum(text.encode("utf-8", "surrogatepass").translate(_SIXTEENTHS)) + 15) // 16
