"""Reading a review record that a caller gives, as an object or as parsed JSON."""

from collections.abc import Mapping
from typing import Any

from phase_memory.formats import values
from phase_memory.lifecycle.settings import read_table
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_SETTINGS_BYTES
from phase_memory.model.review import ReviewRecord


def read_review(given: ReviewRecord | Mapping[str, Any], place: str = "review") -> ReviewRecord:
    fields = read_table(
        given.to_dict() if isinstance(given, ReviewRecord) else given, _FIELDS, place
    )
    for name in ("review_id", "reviewed_action_id", "reviewer", "approved", "timestamp"):
        if name not in fields:
            raise InvalidInput("is missing", place, name)
    review = ReviewRecord(**fields)
    if len("".join([review.reason, *review.obligations]).encode()) > MAX_SETTINGS_BYTES:
        limit = f"{MAX_SETTINGS_BYTES >> 20} MiB, which is the limit"
        raise InvalidInput(f"its reason and obligations are over {limit}; shorten them", place)
    return review


def _verdict(value: Any) -> bool:
    if isinstance(value, str) and not value.strip():
        raise InvalidInput("is empty; give true or false")
    return values.read_flag(value)


def _timestamp(value: Any) -> str:
    if (time := values.read_time(value)) is None:
        raise InvalidInput("is empty")
    return value if isinstance(value, str) else values.write_time(time)


def _digests(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidInput("must be the action's source_digests")
    return {values.read_name(id): values.read_string(digest) for id, digest in value.items()}


_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("review_id", "reviewed_action_id", "reviewer"), values.read_name),
    **dict.fromkeys(("reason", "signature"), values.read_string),
    "approved": _verdict,
    "timestamp": _timestamp,
    "obligations": lambda names: tuple(map(values.read_name, values.read_list(names))),
    "source_digests": _digests,
}
