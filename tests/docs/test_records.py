import re

from manual import ROOT, follow
from phase_memory.formats.layout import HINTS


def test_a_reader_can_follow_the_page(tmp_path):
    follow("docs/reference/records.md", tmp_path)


def test_the_schema_names_every_key_that_restricts_a_record():
    """The page leaves the whole list to the schema."""
    schema = (ROOT / "python/phase_memory/schemas/node.json").read_text()
    keys = {key.removesuffix("#") for keys in HINTS.values() for key in keys}
    assert keys <= set(re.findall(r"\w+", schema))
