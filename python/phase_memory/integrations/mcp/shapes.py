"""The arguments and results of the tools. All but `recall`'s are the reference server's."""

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Entity(Shape):
    name: str
    entity_type: str = Field(description="What it is, such as person or project")
    observations: list[str] = Field(description="Facts about it, one in each string")


class Relation(Shape):
    source: str = Field(alias="from", description="The name of the entity at its start")
    target: str = Field(alias="to", description="The name of the entity at its end")
    relation_type: str = Field(description="A verb in the active voice, such as works_at")


class Entities(Shape):
    entities: list[Entity]


class Relations(Shape):
    relations: list[Relation]


class Graph(Relations, Entities):
    pass


class Addition(Shape):
    entity_name: str
    contents: list[str]


class Additions(Shape):
    observations: list[Addition]


class Added(Shape):
    entity_name: str
    added_observations: list[str]


class AddedResults(Shape):
    results: list[Added]


class EntityNames(Shape):
    entity_names: list[str]


class Deletion(Shape):
    entity_name: str
    observations: list[str]


class Deletions(Shape):
    deletions: list[Deletion]


class Status(Shape):
    success: bool
    message: str


class Search(Shape):
    query: str = Field(description="Text to look for in names, types and observations")


class Names(Shape):
    names: list[str]


class Question(BaseModel):
    query: str = Field(description="Keywords, or a question")
    max_tokens: int | None = Field(None, ge=1, description="At most the server's own limit")
    max_items: int | None = Field(None, ge=1)


class Recalled(BaseModel):
    text: str
    over_budget: int = Field(description="How many more memories matched, and did not fit")
