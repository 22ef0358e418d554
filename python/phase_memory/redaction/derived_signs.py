"""A quick test of a scrubbed record's JSON, which spares most records the search in `derived`.

It decides nothing else, so it errs towards yes. Both twins run it, on any spelling of the JSON.
"""

DIGEST_WORDS = "hash|digest|checksum|cksum|fingerprint|embedding|vector|sparse|lemma"
"""These may end a longer word, as in `simhash`."""
DIGEST_ABBREVIATIONS = "sha|md5|crc|adler|blake|xxh|mmh|murmur|fnv|hmac|etag|fp|vec|emb|embed"
TIME_WORDS = "at|ts|time|timestamp|date|created|updated|modified|expires"

_HEX = "[0-9A-Fa-f]"
_BASE64 = r"(?:[\w+/-]|\\/)"
# One space at most: counting through prose would give the automaton many more states.
_REST_OF_KEY = r"(?: ?[\w.-]{1,32})?"
_NUMBER = r"-?\d[\d.eE+-]{0,32}"

_USUAL = [
    r"\[REDACTED:[\w:-]{1,45}\]",
    # Ids that are made from chance or a clock: UUIDs of versions 4 and 7, and ULIDs.
    rf"(?:{_HEX}{{8}}-{_HEX}{{4}}-4|01{_HEX}{{6}}-{_HEX}{{4}}-7){_HEX}{{3}}-[89ABab]{_HEX}{{3}}"
    rf"-{_HEX}{{12}}",
    r'"01[0-9A-HJKMNP-TV-Z]{24}"',
    # Long names in prose.
    r'(?:[A-Z][a-z]{3,14}){2,6}(?:[ .,()]|\\"[ .,)])',
    # Times, fractions and padded serial numbers.
    rf'(?:["_](?:{TIME_WORDS})|[a-z](?:{TIME_WORDS.title()}))": ?1\d{{9,18}}[.\d]{{0,10}}',
    r'\.\d{1,24}(?:[,}\]]|Z|\+00:00)|000\d{1,12}"',
]
_SUSPECT = [
    rf"(?:(?i:{DIGEST_WORDS}|indices){_REST_OF_KEY}"
    rf'|(?i:(?:{DIGEST_ABBREVIATIONS})s?)(?:[A-Z\d_.-]{_REST_OF_KEY}| \w{{1,8}})?)\\*"\s*[:,]',
    rf'{_HEX}{{8}}|"{_HEX}{{6,7}}\\*"|(?:{_HEX}{{2}}[: ]){{7}}|[a-z0-9]{{26}}',
    rf'[A-Z]{_BASE64}{{15}}|{_BASE64}{{15}}[A-Z]|{_BASE64}{{6}}={{1,2}}\\*"',
    rf'(?:[a-mo-z][\d_-]{{0,2}}[A-Z]|[A-Z0-9][A-Z][a-z]){_BASE64}{{0,12}}"\s*[,}}\]]',
    # Eight numbers in a row, or in objects of an index and a weight.
    rf'(?:{_NUMBER}[\s,;:"\\n\[\]]+){{7}}-?\d',
    r'\d\.\d{1,24}\s*\}\s*,\s*\{\s*\\*"\w{1,16}\\*"\s*:\s*\d',
    # An escape could hide any of these.
    r"\\u00(?:2[bBdDfF]|3[0-9dD]|[46][1-9a-fA-F]|[57][0-9aAfF])",
]

SIGNS = "|".join(_USUAL), "|".join(_SUSPECT)
