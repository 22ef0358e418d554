"""The former name of `View`, which the runtime still imports."""

from phase_memory.recall.view import View

InputView = View
