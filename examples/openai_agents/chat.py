"""A support chat on the OpenAI Agents SDK, with a governed session. It runs offline."""

import asyncio

from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from phase_memory import Runtime
from phase_memory.integrations.openai_agents import GovernedSession

set_tracing_disabled(True)


@function_tool
def look_up_salary() -> str:
    """The caller's salary."""
    return "90,000 a year"


def labels(message):
    is_salary = message.get("name") == "look_up_salary"
    return ["restricted"] if is_salary else []


model = ScriptedModel(
    [
        [function_call("look_up_salary", {}, call_id="call_1")],
        [assistant_message("I have sent it to you.", item_id="msg_1")],
        [assistant_message("To [REDACTED:email].", item_id="msg_2")],
    ]
)
agent = Agent(name="Support", model=model, tools=[look_up_salary])
runtime = Runtime(policy={"denied_labels": ["restricted"]})


async def main():
    stored = SQLiteSession("chat-1")
    session = GovernedSession(stored, runtime, lambda user: {"tenant": user}, labels=labels)
    for question in ("Mail my salary to ann@example.com", "Where did it go?"):
        await Runner.run(agent, question, session=session, context="ann")
    stored.close()


asyncio.run(main())
print("In the second run, the model was sent:", *model.calls[-1].input, sep="\n")
