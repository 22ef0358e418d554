"""A real MCP client on a workspace, with calls that block."""

import sys
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from phase_memory.integrations.mcp import MemoryTools, create_server


class Model:
    """Stands where a model would, and keeps all that it was sent."""

    def __init__(self, portal, client):
        self.portal, self.client, self.sent = portal, client, []

    def call(self, tool, /, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        self.sent.append(result.model_dump_json())
        return result

    def __call__(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content[0].text
        return result.structured_content

    def knowing(self, entities, relations):
        self("create_entities", entities=entities)
        self("create_relations", relations=relations)
        return self

    def pages(self, tool, /, **arguments):
        pages = [self(tool, **arguments)]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(self(tool, **arguments, cursor=cursor))
        return pages

    def error(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error
        return result.content[0].text


@contextmanager
def connect(server, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, **options)) as client,
    ):
        yield Model(portal, client)


def in_process(runtime, tenant="acme", **options):
    options.setdefault("policy_context", {"tenant": tenant})
    return connect(create_server(MemoryTools(runtime, **options)))


def over_stdio(folder, environment=None, arguments=(), **options):
    config = str(folder / "phase-memory.toml")
    arguments = ["-m", "phase_memory", "mcp", "--config", config, *arguments]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment)
    return connect(server, **{"mode": "legacy", **options})


def joined(pages):
    """The graph of these pages. An entity that goes on from one to the next becomes one."""
    entities = []
    for page in pages:
        new = [each | {"observations": [*each["observations"]]} for each in page["entities"]]
        if entities and new and entities[-1]["name"] == new[0]["name"]:
            entities[-1]["observations"] += new.pop(0)["observations"]
        entities += new
    return {"entities": entities, "relations": [r for page in pages for r in page["relations"]]}


def entity(name, *observations, kind="person"):
    return {"name": name, "entityType": kind, "observations": list(observations)}


def relation(source, kind, target):
    return {"from": source, "to": target, "relationType": kind}
