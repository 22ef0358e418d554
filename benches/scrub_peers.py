"""Other scrubbers, behind the same two shapes of function. None uses the network."""

import tempfile
from pathlib import Path

from datafog_core import scan

_PREFIXES = (
    r"github_pat_ glpat- sk-ant- sk-proj- AIza ya29\. hf_ gsk_ xai- pplx- r8_ npm_ pypi- "
    r"dop_v1_ SG\. shpat_ sq0atp- whsec_ dapi glsa_ lin_api_ dckr_pat_"
)

# What someone would write for a Hyperscan pipeline: forty patterns, with no validators.
HYPERSCAN_PATTERNS = {
    "email": r"[A-Za-z0-9._%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}",
    "phone": r"\+[1-9]\d{0,2}[ -]?\d{2,4}[ -]?\d{3,4}[ -]?\d{3,4}\b",
    "us_phone": r"\b\d{3}[-.]\d{3}[-.]\d{4}\b",
    "card": r"\b[3-6]\d{3}[ -]?\d{4}[ -]?\d{4}[ -]?\d{3,4}\b",
    "iban": r"\b[A-Z]{2}\d\d[A-Z0-9]{11,30}\b",
    "ssn": r"\b\d{3}-\d\d-\d{4}\b",
    "ipv4": r"\b\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}\b",
    "ipv6": r"\b(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}\b",
    "jwt": r"eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}",
    "private_key": r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+-----END [A-Z ]*PRIVATE KEY-----",
    "password": r"(?i)passw(?:or)?d\s?[:=]\s?\S{6,}",
    "secret": r"(?i)(?:secret|api_?key|token)\s?[:=]\s?[\w/+-]{16,}",
    "bearer": r"Bearer [\w.-]{20,}",
    "url_password": r"://[^\s:/]+:[^\s@/]+@",
    "aws": r"A[KS]IA[A-Z0-9]{16}",
    "github": r"gh[pousr]_[A-Za-z0-9]{36}",
    "slack": r"xox[bpas]-[\w-]{20,}",
    "stripe": r"[sr]k_live_[A-Za-z0-9]{20,}",
} | {f"token_{number}": prefix + r"[\w-]{24,}" for number, prefix in enumerate(_PREFIXES.split())}


def replace(text, spans):
    """`spans` are (start, end, label), and may overlap. `text` is a string or bytes."""
    parts, copied = [], 0
    for start, end, label in sorted(spans):
        if start >= copied:
            parts += (text[copied:start], label)
        copied = max(copied, end)
    return text[:0].join([*parts, text[copied:]])


def _hyperscan():
    """Tracking where matches start slows a scan, so it pays to ask first if there are any."""
    import hyperscan

    def compiled(flags):
        database = hyperscan.Database()
        expressions = [pattern.encode() for pattern in HYPERSCAN_PATTERNS.values()]
        database.compile(expressions=expressions, ids=list(range(len(expressions))), flags=flags)
        return database.scan

    detect = compiled(hyperscan.HS_FLAG_SINGLEMATCH)
    locate = compiled(hyperscan.HS_FLAG_SOM_LEFTMOST)
    labels = [f"[REDACTED:{kind}]".encode() for kind in HYPERSCAN_PATTERNS]
    spans = []

    def on_match(number, start, end, flags, context):
        spans.append((start, end, labels[number]))

    return detect, locate, on_match, spans


def hyperscan_bytes():
    detect, locate, on_match, spans = _hyperscan()

    def scrub(data):
        detect(data, on_match)
        if spans:
            spans.clear()
            locate(data, on_match)
            data = replace(data, spans)
            spans.clear()
        return data

    return scrub


def hyperscan(two_passes=True):
    detect, locate, on_match, spans = _hyperscan()

    def scrub_many(texts):
        scrubbed = []
        for text in texts:
            data = text.encode()
            if two_passes:
                detect(data, on_match)
            if spans or not two_passes:
                spans.clear()
                locate(data, on_match)
            if spans:
                text = replace(data, spans).decode(errors="replace")
                spans.clear()
            scrubbed.append(text)
        return scrubbed

    return scrub_many


def datafog(text):
    # Dates and postal codes are not ours to find, so they are not held against it.
    wanted = (found for found in scan(text) if found.entity_type not in ("DATE", "ZIP_CODE"))
    return [(found.codepoint_range.start, found.codepoint_range.end) for found in wanted]


def scrubadub():
    import scrubadub

    scrubber = scrubadub.Scrubber()
    return lambda text: [(filth.beg, filth.end) for filth in scrubber.iter_filth(text)]


def presidio():
    import tldextract
    from presidio_analyzer import predefined_recognizers as known

    # By default its e-mail recognizer downloads the list of public suffixes.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    names = ("CreditCard", "Email", "Iban", "Ip", "Phone", "UsSsn")
    recognizers = [getattr(known, f"{name}Recognizer")() for name in names]
    return lambda text: [
        (result.start, result.end)
        for recognizer in recognizers
        for result in recognizer.analyze(text, recognizer.supported_entities, None)
    ]


def detect_secrets(texts):
    """The spans of each text. It scans files, so the texts go into one, with a line between."""
    from detect_secrets.core.scan import scan_file
    from detect_secrets.settings import default_settings

    owners = [n for n, text in enumerate(texts) for _ in range(text.count("\n") + 2)]
    spans = [[] for _ in texts]
    with tempfile.TemporaryDirectory() as folder, default_settings() as settings:
        # This filter would send what it finds to the service that issued it.
        settings.disable_filters(
            "detect_secrets.filters.common.is_ignored_due_to_verification_policies"
        )
        path = Path(folder, "texts.txt")
        path.write_text("\n\n".join(texts).replace("\r", " "), encoding="utf-8")
        for secret in scan_file(str(path)):
            owner = owners[secret.line_number - 1]
            if (start := texts[owner].find(secret.secret_value)) >= 0:
                spans[owner].append((start, start + len(secret.secret_value)))
    return spans


def each(find):
    return lambda texts: [find(text) for text in texts]


def scrubbing_with(find_all):
    """From a function that gives the spans of each text."""
    return lambda texts: [
        replace(text, [(*span, "[REDACTED]") for span in spans]) if spans else text
        for text, spans in zip(texts, find_all(texts), strict=True)
    ]
