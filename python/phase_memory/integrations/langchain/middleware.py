"""The middleware that keeps a LangChain agent's run, and marks it when the agent reads outside."""

import inspect
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import get_runtime

from phase_memory import AgentRun, ConfigError, Runtime, current_run
from phase_memory.guard import Context, run_in_thread
from phase_memory.integrations.langchain.history import sources_in, stamped
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.tool_use import (
    Admission,
    ToolRules,
    acalling,
    calling,
    concealed,
    mark,
)

_lock = threading.Lock()


class GovernedMiddleware(AgentMiddleware[Any, Any]):
    """Makes each thread an agent run, which any tool that is not `trusted` marks as untrusted.

    - `trusted` has the tools, or their names, whose results no outsider can influence. A name
      covers any tool that has it, such as one from an MCP server. Hosted tools have names such as
      `web_search` and `remote_mcp`. The methods of our wrappers need no listing, nor do langmem's
      two tools on a `GovernedStore`.
    - `policy_context`, or a function that returns it, is what the gateway is told when a tool is to
      get the values behind placeholders.

    The run has the thread's id, and covers every graph in the process that uses `runtime`. Without
    a thread id, it lasts for one invocation.

    An untrusted tool's own writes wait from the start. A trusted tool's write may wait if an
    untrusted tool of the same step has returned before it.

    Each message from the model or a tool gets the key `phase_memory` in its `response_metadata`,
    which tells later runs where it came from. Keep that key if you store messages yourself.
    """

    def __init__(
        self, runtime: Runtime, *, trusted: Iterable[Any] = (), policy_context: Context = None
    ) -> None:
        if not isinstance(runtime, Runtime):
            raise ConfigError("give a Runtime first, and the tools as trusted=[...]")
        self._runtime, self._rules = runtime, ToolRules(trusted, policy_context)
        # Each node has context variables of its own, so no hook can open a run for the others.
        runtime.find_runs_with(_id_in_graph)

    def current_run(self) -> AgentRun:
        """The run of the graph from which this is called."""
        id = _id_in_graph()
        if (run := current_run() if id is None else self._runtime.agent_run(id)) is None:
            raise ConfigError("outside a graph, open a run first: with runtime.agent_run(ID)")
        return run

    def mark_messages(self, messages: Iterable[Any]) -> None:
        """Mark the current run with the untrusted results in `messages`, for a node of your own."""
        with self.current_run() as run:
            mark(run, sources_in(convert_to_messages(messages), self._rules, self._runtime))

    def before_agent(self, state: Any, runtime: Any) -> None:
        """Comes before any summary of the messages, which would hide where they came from."""
        self.mark_messages(_messages(state))

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        await run_in_thread(self.before_agent, state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with self.current_run() as run:
            self.mark_messages(request.messages)
            return self._answered(run, handler(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        with self.current_run() as run:
            await run_in_thread(self.mark_messages, request.messages)
            return await run_in_thread(self._answered, run, await handler(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        with self.current_run() as run:
            admission = self._admit(run, request)
            if admission.refusal:
                return _refused(run, request, admission.refusal)
            with calling(run, request.tool_call["name"], admission):
                result = handler(_admitted(request, admission))
            return _finished(run, request, result)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        with self.current_run() as run:
            admission = await run_in_thread(self._admit, run, request)
            if admission.refusal:
                return await run_in_thread(_refused, run, request, admission.refusal)
            async with acalling(run, request.tool_call["name"], admission):
                result = await handler(_admitted(request, admission))
            return await run_in_thread(_finished, run, request, result)

    def _answered(self, run: AgentRun, response: ModelResponse[Any]) -> ModelResponse[Any]:
        # Any other message here is the agent's own receipt for a structured answer.
        self.mark_messages([each for each in response.result if each.type == "ai"])
        return replace(response, result=stamped(response.result, run))

    def _admit(self, run: AgentRun, request: ToolCallRequest) -> Admission:
        self.mark_messages(_messages(request.state))  # a resumed graph may begin here
        call, tool = request.tool_call, request.tool
        name = call["name"]
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        is_trusted = self._rules.trusts(name, tool, function) or _is_langmem(function, request)
        return self._rules.admit(run, name, call["args"], is_trusted=is_trusted)


def _admitted(request: ToolCallRequest, admission: Admission) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": admission.arguments})


def _refused(run: AgentRun, request: ToolCallRequest, refusal: str) -> Any:
    call = request.tool_call
    message = ToolMessage(refusal, name=call["name"], tool_call_id=call["id"], status="error")
    return _finished(run, request, message)


def _finished(run: AgentRun, request: ToolCallRequest, result: Any) -> Any:
    if run.reveals_for(request.tool_call["name"]):
        result = concealed(run, result)
    return stamped(result, run, request.tool_call["id"])


def _messages(state: Any) -> Any:
    """A `ToolNode` takes a dict, an object, or just the list."""
    if isinstance(state, Mapping):
        return state.get("messages", ())
    return state if isinstance(state, list) else getattr(state, "messages", ())


def _is_langmem(function: Any, request: ToolCallRequest) -> bool:
    """Whether this is one of langmem's two tools, and its store a governed one."""
    module = sys.modules.get("langmem.knowledge.tools")
    if module is None or getattr(function, "__globals__", None) is not vars(module):
        return False
    own_store = inspect.getclosurevars(function).nonlocals.get("initial_store", False)
    return isinstance(request.runtime.store if own_store is None else own_store, GovernedStore)


def _id_in_graph() -> str | None:
    """The thread's id. Without a thread, one that lasts for this invocation of the graph."""
    if (config := var_child_runnable_config.get()) is None or "configurable" not in config:
        return None
    if (thread := config["configurable"].get("thread_id")) not in (None, ""):
        return str(thread)
    # LangGraph makes a `control` for each invocation, and passes it on to subgraphs.
    if (control := getattr(get_runtime(), "control", None)) is None:
        return None
    with _lock:
        return _id_for(control)


@lru_cache(maxsize=2**14)  # a control cannot be referred to weakly
def _id_for(control: object) -> str:
    return f"run:{uuid4().hex}"
