"""The arguments and results of the tools. All but `recall`'s are the reference server's."""

import json
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from phase_memory.formats.json_text import mend_text

T = TypeVar("T")


def _from_json(value: Any) -> Any:
    """Some clients send a list or an object as a string of JSON."""
    with suppress(ValueError, RecursionError):  # it is then refused as the string that it is
        while isinstance(value, str):
            value = json.loads(value, strict=False)
    return value


Text = Annotated[str, BeforeValidator(lambda v: mend_text(v) if isinstance(v, str) else v)]
Listed = Annotated[list[T], BeforeValidator(_from_json)]


class Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    _parse = model_validator(mode="before")(_from_json)


class Noted(Shape):
    note: str = Field("", description="What was left out, if anything, and what to do about it")


class Paged(Shape):
    cursor: str | None = Field(None, description="The nextCursor of the page before")


class Entity(Shape):
    name: Text
    entity_type: Text = Field(description="What it is, such as person or project")
    observations: Listed[Text] = Field(description="Facts about it, one in each string")


class Relation(Shape):
    source: Text = Field(alias="from", description="The name of the entity at its start")
    target: Text = Field(alias="to", description="The name of the entity at its end")
    relation_type: Text = Field(description="A verb in the active voice, such as works_at")


class Entities(Shape):
    entities: Listed[Entity]


class Relations(Shape):
    relations: Listed[Relation]


class CreatedEntities(Noted, Entities):
    pass


class CreatedRelations(Noted, Relations):
    pass


class Graph(Noted, Relations, Entities):
    next_cursor: str = Field("", description="Absent on the last page")


class Addition(Shape):
    entity_name: Text
    contents: Listed[Text]


class Additions(Shape):
    observations: Listed[Addition]


class Added(Shape):
    entity_name: Text
    added_observations: Listed[Text]


class AddedResults(Noted):
    results: Listed[Added]


class EntityNames(Shape):
    entity_names: Listed[Text]


class Deletion(Shape):
    entity_name: Text
    observations: Listed[Text]


class Deletions(Shape):
    deletions: Listed[Deletion]


class Status(Shape):
    success: bool
    message: Text


class Search(Paged):
    query: Text = Field(description="Text to look for in names, types and observations")


class Names(Paged):
    names: Listed[Text]


class Question(BaseModel):
    query: Text = Field(description="Keywords, or a question")
    max_tokens: int | None = Field(None, ge=1, description="At most the server's own limit")
    max_items: int | None = Field(None, ge=1)


class Recalled(BaseModel):
    text: Text
    over_budget: int = Field(description="How many more memories matched, and did not fit")
    note: str = Field("", description="How to get those")
