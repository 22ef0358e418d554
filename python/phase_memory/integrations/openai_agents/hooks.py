"""The hooks that mark an agent's run when it reads outside, and give tools their real values.

The SDK runs each hook in a task of its own and does not show it the session. A hook therefore
cannot open a run for the tools, and these refuse to work unless one is open around the runner.
"""

import json
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool, Handoff, ModelResponse, RunContextWrapper, RunHooks, Tool
from agents.tool_context import ToolContext

from phase_memory import AgentRun, ConfigError, current_run
from phase_memory.guard import Context, run_in_thread
from phase_memory.integrations.openai_agents.history import parsed, sources_in
from phase_memory.integrations.tool_use import (
    Admission,
    ToolRules,
    acalling,
    concealed,
    is_memory_tool,
    mark,
)

Wrapper = RunContextWrapper[Any]

_admitted: WeakKeyDictionary[Wrapper, tuple[AgentRun, str, Admission]] = WeakKeyDictionary()


class GovernedHooks(RunHooks[Any]):
    """Marks the open run as untrusted when a tool that is not `trusted` is used.

    To keep the SDK's own `Runner`, pass these as `hooks=` inside
    `with runtime.agent_run(session.session_id)`.

    - `trusted` has the tools, or their names, whose results no outsider can influence. A name
      covers any tool that has it, such as one from an MCP server. Hosted tools have names such as
      `web_search`, or `SERVER.TOOL` for hosted MCP. Handoffs and the methods of our wrappers need
      no listing.
    - `policy_context`, or a function that returns it, is what the gateway is told when a tool is to
      get the values behind placeholders.

    An untrusted tool's own writes wait from the start. A trusted tool's write may wait if an
    untrusted tool of the same step has returned before it. Only a function tool can get real
    values, and approvals and guardrails see the placeholders.
    """

    def __init__(self, *, trusted: Iterable[Any] = (), policy_context: Context = None) -> None:
        self._rules = ToolRules(trusted, policy_context)
        self._own_tools: set[str] = set()
        self._watched: WeakKeyDictionary[Wrapper, set[str]] = WeakKeyDictionary()

    async def on_llm_start(
        self, context: Wrapper, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self._own_tools |= {each.tool_name for each in agent.handoffs if isinstance(each, Handoff)}
        self._own_tools |= {each.name for each in agent.tools if is_memory_tool(_function(each))}
        await self._mark(context, input_items)

    async def on_llm_end(
        self, context: Wrapper, agent: Agent[Any], response: ModelResponse
    ) -> None:
        await self._mark(context, response.output)
        asked = {getattr(each, "call_id", "") for each in response.output}
        self._watched.setdefault(context, set()).update(asked)

    async def on_tool_start(self, context: Wrapper, agent: Agent[Any], tool: Tool) -> None:
        run, name = _open_run(), getattr(tool, "qualified_name", tool.name)
        arguments = parsed(getattr(context, "tool_arguments", None))
        is_trusted = self._rules.trusts(name, tool, _function(tool))
        can_reveal = isinstance(tool, FunctionTool) and run.reveals_for(name)
        if run.reveals_for(name) and not can_reveal:
            raise ConfigError(f"[reveal.{name}] works only for a function tool; remove the table")
        admission = await run_in_thread(
            self._rules.admit, run, name, arguments, is_trusted=is_trusted
        )
        if can_reveal or (admission.sources and isinstance(tool, FunctionTool)):
            _admitted[context] = run, name, admission
            _intercept(tool)
        elif admission.sources:  # nothing can be put around any other kind of tool
            await run_in_thread(mark, run, admission.sources)

    async def _mark(self, context: Wrapper, items: list[Any]) -> None:
        watched = self._watched.get(context, ())
        await run_in_thread(
            mark, _open_run(), sources_in(items, self._rules, self._own_tools, watched)
        )


def _open_run() -> AgentRun:
    if (run := current_run()) is None:
        remedy = "use GovernedRunner, or call the runner inside `with runtime.agent_run(ID)`"
        raise ConfigError(f"GovernedHooks need an open run; {remedy}")
    return run


def _function(tool: Tool) -> Any:
    return getattr(tool, "__wrapped__", None)


def _intercept(tool: Any) -> None:
    """No hook can change a call's arguments or context, so the tool gets a layer that can, once.

    It acts only on calls that our hooks have admitted. Where the SDK has a layer of its own, ours
    goes inside it, since approvals depend on that one.
    """
    has_layer = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
    owner, slot = (
        (tool.on_invoke_tool, "_invoke_tool_impl") if has_layer else (tool, "on_invoke_tool")
    )
    invoke = getattr(owner, slot)
    if getattr(invoke, "reveals", False):
        return

    async def with_real_values(context: ToolContext[Any], arguments: str) -> Any:
        if context not in _admitted:
            return await invoke(context, arguments)
        run, name, admission = _admitted.pop(context)
        if admission.refusal:
            return admission.refusal
        if admission.arguments != parsed(arguments):
            arguments = json.dumps(admission.arguments)
            context._function_tool_arguments = None  # what an approval parsed has placeholders
        async with acalling(run, name, admission):
            result = await invoke(context, arguments)
        return concealed(run, result) if run.reveals_for(name) else result

    vars(with_real_values).update(vars(invoke) if has_layer else {}, reveals=True)
    setattr(owner, slot, with_real_values)
