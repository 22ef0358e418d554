"""An agent graph on a governed store: two tenants, a restricted memory and a pasted key."""

from langchain_core.language_models import SimpleChatModel
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from phase_memory import Runtime
from phase_memory.integrations.langgraph import GovernedStore

KEY = "AKIA" + "Q3ZT7RNW" + "5XK2M4VB"
prompts = []


class Model(SimpleChatModel):
    """Stands in for yours, and keeps what it was sent."""

    _llm_type = "fake"

    def _call(self, messages, *_, **__):
        prompts.append("\n".join(message.content for message in messages))
        return "Noted."


def answer(state: MessagesState, *, store: BaseStore):
    # Careless on purpose: this asks for every user's memories.
    facts = "\n".join(item.value["text"] for item in store.search(("memories",)))
    return {"messages": [Model().invoke([("system", facts), *state["messages"]])]}


plain = InMemoryStore()
plain.put(("memories", "alice"), "style", {"text": "Prefers short answers"})
plain.put(("memories", "alice"), "deploy", {"text": f"Deploys with {KEY}"})
plain.put(("memories", "alice"), "plans", {"text": "Is leaving in May", "labels": ["restricted"]})
plain.put(("memories", "bob"), "diet", {"text": "Is allergic to nuts"})

runtime = Runtime(policy={"denied_labels": ["restricted"]})
store = GovernedStore(
    plain,
    runtime,
    policy_context=lambda: {"tenant": get_config()["configurable"]["user_id"]},
    tenant_position=1,
)
graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(store=store)

for name in ("alice", "bob"):
    graph.invoke({"messages": "How do I deploy?"}, {"configurable": {"user_id": name}})
    print(f"The model saw, for {name}:\n{prompts[-1]}\n")
