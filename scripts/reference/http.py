"""http.md: the routes of the service's OpenAPI document."""

from collections.abc import Iterator
from typing import Any

import orjson

from phase_memory import Runtime
from phase_memory.server import Settings, create_app
from scripts.reference.markdown import entry, links, page
from scripts.reference.python import link_to
from scripts.reference.source import doc

Schema = dict[str, Any]


def render() -> str:
    return page("HTTP API", _blocks())


def _blocks() -> Iterator[str]:
    with Runtime() as runtime:
        document = create_app(runtime, Settings()).openapi()
    schemas = document["components"]["schemas"]
    routes = {
        f"`{verb.upper()} {path}`": route
        for path, verbs in document["paths"].items()
        for verb, route in verbs.items()
    }
    yield from ("## Requests", doc("phase_memory.server.api"))
    yield from ("## Errors", doc("phase_memory.server.errors"))
    yield from ("## Limits", doc("phase_memory.server.gate"))
    yield doc("phase_memory.server.credentials.Credentials.admit")
    run = schemas["RunOfRequest"]
    yield from ("## Runs", run["description"], _fields(run))
    yield from ("## MCP", doc("phase_memory.server.mcp"))
    yield from ("## Routes", links(routes))
    for heading, route in routes.items():
        yield f"### {heading}"
        yield from _describe(route, schemas)


def _describe(route: Schema, schemas: dict[str, Schema]) -> Iterator[str]:
    description, method = route.get("description", ""), route["operationId"]
    if hasattr(Runtime, method):
        result = _name_in(route["responses"]["200"]).removesuffix("Envelope")
        yield description.partition("\n\n")[0]
        yield (
            f"It calls {link_to(f'Runtime.{method}')}.\n"
            f"The answer's `data` is described by {link_to(f'results.{result}')}."
        )
    else:
        yield description
    if "requestBody" in route:
        yield _fields(schemas[_name_in(route["requestBody"])])


def _name_in(body: Schema) -> str:
    reference: str = body["content"]["application/json"]["schema"]["$ref"]
    return reference.rpartition("/")[2]


def _fields(schema: Schema) -> str:
    entries = []
    for name, field in schema["properties"].items():
        facts = [" or ".join(dict.fromkeys(_types(field)))]
        if name in schema.get("required", ()):
            facts.append("required")
        elif field.get("default") not in (None, []):
            facts.append(f"default `{orjson.dumps(field['default']).decode()}`")
        entries.append(entry(name, facts, field.get("description", "")))
    return "\n".join(entries)


def _types(field: Schema) -> Iterator[str]:
    for choice in field.get("anyOf", ()):
        yield from _types(choice)
    if "anyOf" not in field and field.get("type") != "null":
        yield field.get("type", "object")
