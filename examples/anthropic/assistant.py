"""Claude's memory tool on a governed folder: two tenants, a restricted file and a pasted key."""

from pathlib import Path
from tempfile import TemporaryDirectory

from offline_api import ScriptedModel

from phase_memory import Runtime
from phase_memory.integrations.anthropic import GovernedMemoryTool

KEY = "AKIA" + "Q3ZT7RNW" + "5XK2M4VB"
FILES = {
    "alice/deploy.md": f"Deploys on Fridays with {KEY}\n",
    "alice/plans.md": "---\nlabels: [restricted]\n---\nIs leaving in May\n",
    "bob/diet.md": "Is allergic to nuts\n",
}
deploy = {"path": "/memories/deploy.md"}
model = ScriptedModel(
    {"command": "view", "path": "/memories"},
    {"command": "view", "path": "/memories/plans.md"},
    {"command": "view", "path": "/memories/../bob/diet.md"},
    {"command": "str_replace", **deploy, "old_str": "Fridays", "new_str": "Mondays"},
    {"command": "delete", **deploy},
)

with TemporaryDirectory() as folder:
    for name, text in FILES.items():
        path = Path(folder, "memories", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    runtime = Runtime(policy={"denied_labels": ["restricted"]})
    memory = GovernedMemoryTool(runtime, {"tenant": "alice"}, base_path=folder)
    with model.client() as client:
        client.beta.messages.tool_runner(
            model="scripted",
            max_tokens=1024,
            messages=[{"role": "user", "content": "I deploy on Mondays now."}],
            tools=[memory],
        ).until_done()
    stored = Path(folder, "memories/alice/deploy.md").read_text()

for command, result in zip(model.commands, model.results, strict=True):
    print(f"> {command['command']} {command['path']}\n{result['content']}\n")
print("The file still has its key:", KEY in stored)
