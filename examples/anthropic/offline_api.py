"""Stands in for Anthropic's API, so that the SDK's real tool runner works with no network."""

import json

import httpx2
from anthropic import Anthropic, AsyncAnthropic


class ScriptedModel:
    """Sends each of `commands` to the memory tool in turn, and keeps the tool's `results`."""

    def __init__(self, *commands):
        self.commands, self.results = list(commands), []

    def client(self):
        transport = httpx2.MockTransport(self._answer)
        return Anthropic(api_key="none", http_client=httpx2.Client(transport=transport))

    def async_client(self):
        transport = httpx2.MockTransport(self._answer)
        return AsyncAnthropic(api_key="none", http_client=httpx2.AsyncClient(transport=transport))

    def _answer(self, request):
        last = json.loads(request.content)["messages"][-1]["content"]
        if not isinstance(last, str):  # it is the tool's results, and not the user's question
            self.results += last
        turn, block, reason = len(self.results), {"type": "text", "text": "Done."}, "end_turn"
        if turn < len(self.commands):
            block = {"type": "tool_use", "id": f"toolu_{turn}", "name": "memory"}
            block["input"], reason = self.commands[turn], "tool_use"
        message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "scripted"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return httpx2.Response(
            200, json=message | {"content": [block], "stop_reason": reason, "usage": usage}
        )
