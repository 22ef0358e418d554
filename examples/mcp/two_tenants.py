"""Two tenants' MCP clients on one workspace, with a restricted memory and a pasted key.

python examples/mcp/two_tenants.py NEW_FOLDER
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

FAKE_KEY = "gh" + "p_" + "Zq7Lw2Xn9Rk4" * 3
OLD_FILES = {
    "acme": [
        {"name": "Ada", "entityType": "person", "observations": ["Prefers window seats"]},
        {"name": "Falcon", "entityType": "merger", "observations": [], "labels": ["restricted"]},
        {"from": "Ada", "to": "Falcon", "relationType": "leads"},
    ],
    "globex": [{"name": "Ada", "entityType": "person", "observations": ["Prefers night trains"]}],
}
CALLS = {
    "acme": [
        (
            "add_observations",
            {"observations": [{"entityName": "Ada", "contents": [f"Her key is {FAKE_KEY}"]}]},
        ),
        ("read_graph", {}),
        ("recall", {"query": "Which seats does she prefer?", "max_tokens": 50}),
        (
            "delete_observations",
            {"deletions": [{"entityName": "Ada", "observations": ["Prefers window seats"]}]},
        ),
    ],
    "globex": [("search_nodes", {"query": "ada"})],
}


async def converse(folder, tenant):
    """Returns the texts that a model would be sent."""
    old_file = folder / f"{tenant}.jsonl"
    old_file.write_text("\n".join(map(json.dumps, OLD_FILES[tenant])))
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "phase_memory", "mcp", "--tenant", tenant],
        env={"MEMORY_FILE_PATH": str(old_file)},
        cwd=folder,
    )
    sent = []
    async with Client(server) as client:
        for tool, arguments in CALLS[tenant]:
            sent.append((await client.call_tool(tool, arguments)).content[0].text)
            print(f"\n{tenant}, {tool}:\n{sent[-1]}", flush=True)
    return sent


def main(folder):
    command = [sys.executable, "-m", "phase_memory"]
    subprocess.run([*command, "init", folder], check=True)
    sent = {tenant: asyncio.run(converse(folder, tenant)) for tenant in CALLS}
    (folder / "sent.json").write_text(json.dumps(sent))
    print("\nWaiting for a person:", flush=True)
    subprocess.run([*command, "review", "list", "--all-tenants"], cwd=folder, check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
