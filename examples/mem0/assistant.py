"""An assistant on governed mem0: two tenants, a restricted memory and a pasted key."""

from contextvars import ContextVar
from tempfile import TemporaryDirectory

import offline

from phase_memory import Runtime
from phase_memory.integrations.mem0 import GovernedMemory

KEY = "AKIA" + "Q3ZT7RNW" + "5XK2M4VB"
user = ContextVar("user")
model = offline.Model(answer="Noted.")
extractor = offline.Model(answer='{"memory": [{"text": "Deploys on Fridays"}]}')
runtime = Runtime(policy={"denied_labels": ["restricted"]})


def chat(memory, name, question):
    user.set(name)
    found = memory.search(question)["results"]
    facts = "\n".join(each["memory"] for each in found)
    answer = model.invoke([("system", facts), ("human", question)]).content
    memory.add(question)  # mem0's own model picks out what to remember
    return answer


with TemporaryDirectory() as folder:
    plain = offline.open_memory(folder, extractor)
    plain.add("Prefers short answers", user_id="alice", infer=False)
    plain.add(f"Deploys with {KEY}", user_id="alice", infer=False)
    plain.add(
        "Is leaving in May", user_id="alice", metadata={"labels": ["restricted"]}, infer=False
    )
    plain.add("Is allergic to nuts", user_id="bob", infer=False)

    memory = GovernedMemory(plain, runtime, policy_context=lambda: {"tenant": user.get()})
    for name in ("alice", "bob"):
        chat(memory, name, "How do I deploy?")
        print(f"The model saw, for {name}:\n{model.prompts[-1]}\n")
    offline.close(plain)
