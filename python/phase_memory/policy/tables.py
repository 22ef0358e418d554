"""The tables that people write, as pydantic reads them.

Loading pydantic takes tens of milliseconds, so import this module only when a table is to be read.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, PlainValidator, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # before Python 3.12, pydantic takes no other

from phase_memory.formats import values
from phase_memory.model.errors import InvalidInput, choices
from phase_memory.policy.profile import read_duration
from phase_memory.policy.review import TRIGGERS


@with_config(ConfigDict(extra="forbid"))
class Table(TypedDict):
    """A mistyped key is an error: ignoring it could lift a safeguard."""


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def validate(table: type, stated: Any, place: str) -> dict[str, Any]:
    """The keys that are stated and not null, with their values read. No error quotes a value."""
    if not isinstance(stated, Mapping):
        raise InvalidInput(f"must be a table, not {type(stated).__name__}", place)
    known = table.__annotations__
    given = {key: value for key, value in stated.items() if value is not None or key not in known}
    try:
        return dict(_adapter(table).validate_python(given))
    except ValidationError as error:
        problems = error.errors(include_input=False)
    # A key is often missing because it is mistyped, which is the more helpful thing to say.
    problem = min(problems, key=lambda each: each["type"] == "missing")
    key = str(problem["loc"][0])
    if key not in known:
        raise InvalidInput(f"is not known; {choices(key, known)}", place, key)
    if problem["type"] == "missing":
        raise InvalidInput("is missing", place, key)
    raise InvalidInput(problem["ctx"]["error"].problem, place, key)


def read_by(reader: Callable[[Any], Any]) -> PlainValidator:
    """Our readers take more spellings than pydantic's own, and their messages give a remedy."""
    return PlainValidator(lambda value: values.read_field(reader, value, ""))


def _one_of(names: Collection[str], value: Any) -> str:
    if (word := values.read_word(value)) not in names:
        raise InvalidInput(f"has an unknown value; {choices(word, names)}")
    return word


def _triggers(value: Any) -> list[str]:
    return sorted({_one_of(TRIGGERS, name) for name in values.read_list(value)})


def _duration(value: Any) -> str:
    read_duration(value)
    return str(value).strip()


def _count(value: Any) -> int:
    digits = str(value).strip().removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 15:
        raise InvalidInput("must be a whole number from 0 up")
    return int(digits)


def _reviewers(value: Any) -> dict[str, list[Any]]:
    from phase_memory.policy.review_records import read_public_key

    if not isinstance(value, Mapping) or not value:
        raise InvalidInput('must give each reviewer a key, as in alice = "ssh-ed25519 AAAA..."')
    keys = {}
    for name, lines in value.items():
        texts = map(values.read_string, values.read_list(lines))
        keys[values.read_name(name)] = [read_public_key(text, name) for text in texts]
    return keys


Name = Annotated[str, read_by(values.read_name)]
Names = Annotated[Any, read_by(lambda names: [*map(values.read_name, values.read_list(names))])]
Flag = Annotated[bool, read_by(values.read_flag)]
Count = Annotated[int, read_by(_count)]
Duration = Annotated[str, read_by(_duration)]
"""As it was written, since a profile's text goes into the id of the action that imports it."""


class Review(Table, total=False):
    allow_marker: Flag
    allow_self_review: Flag
    expires_after: Annotated[Any, read_by(read_duration)]
    reviewers: Annotated[Any, read_by(_reviewers)]


class Writes(Table, total=False):
    scrub: Flag
    revisions_expire_after: Annotated[Any, read_by(read_duration)]
    untrusted: Annotated[str, read_by(lambda word: _one_of(("review", "zone"), word))]


class Reveal(Table):
    kinds: Names
    untrusted: NotRequired[Flag]


class Profile(Table, total=False):
    id: Name
    lifecycle: Any
    budget: Any
    review: Any
    requires: Any


class Lifecycle(Table, total=False):
    expire_ephemeral_after: Duration
    on_expiry: Annotated[str, read_by(lambda word: _one_of(("delete", "archive"), word))]
    stabilize_after: Duration
    stale_after: Duration
    on_stale: Annotated[str, read_by(lambda word: _one_of(("archive", "refresh"), word))]
    compact_duplicates: Flag


class Budget(Table, total=False):
    max_items: Count
    max_tokens: Count


class Reviewed(Table, total=False):
    required: Annotated[Any, read_by(_triggers)]


class Requires(Table, total=False):
    gateways: Names
    sinks: Names
    redactors: Names
    stores: Names


IN_A_PROFILE = {"lifecycle": Lifecycle, "budget": Budget, "review": Reviewed, "requires": Requires}
