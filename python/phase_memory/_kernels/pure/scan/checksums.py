"""The named validators. Each reads a value's ASCII letters and digits and skips the rest."""

import re

from phase_memory.model.scan import Checksum

_VERHOEFF_STEP = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)


def holds(checksum: Checksum, value: bytes) -> bool:
    symbols = re.sub(rb"[^0-9A-Z]", b"", value.upper())
    digits = [symbol - ord("0") for symbol in symbols if symbol <= ord("9")]
    match checksum.name:
        case "luhn":
            doubled = (sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
            return (sum(digits[::-2]) + sum(doubled)) % 10 == 0
        case "verhoeff":
            return _verhoeff(digits)
        case "iban":
            numbers = (str(int(symbol, 36)) for symbol in (symbols[4:] + symbols[:4]).decode())
            return int("0" + "".join(numbers)) % 97 == 1
        case _:
            return _weighted(checksum, digits, symbols.lstrip(bytes(range(65, 91))))


def _verhoeff(digits: list[int]) -> bool:
    product = 0
    for place, digit in enumerate(reversed(digits)):
        for _ in range(place % 8):
            digit = _VERHOEFF_STEP[digit]
        # Multiplication among the symmetries of a pentagon: 0-4 turn it, 5-9 flip it.
        turn = (product + digit if product < 5 else product - digit) % 5
        product = turn + 5 * ((product < 5) != (digit < 5))
    return product == 0


def _weighted(checksum: Checksum, digits: list[int], symbols: bytes) -> bool:
    total = sum(weight * digit for weight, digit in zip(checksum.weights, digits, strict=False))
    index, place = total % checksum.modulus, len(checksum.weights)
    return place < len(symbols) and symbols[place : place + 1] == checksum.expected[index:][:1]
