"""What wrappers share for observe mode: the bare system's attributes, and a dry run of theirs."""

from copy import copy
from typing import TYPE_CHECKING, Any

from phase_memory.guard import Guard, Observation


class Forwarding:
    """What the wrapper lacks is looked up on `_bare`. Enforcing leaves that unset, since each such
    attribute is a way around the guard."""

    _bare: Any = None
    _unforwarded = "__"
    """The prefix of the names that stay the wrapper's own."""

    if not TYPE_CHECKING:  # so that a type checker shows what enforcing will take away

        def __getattr__(self, name):
            if self._bare is None or name.startswith(self._unforwarded):
                return object.__getattribute__(self, name)  # which raises the usual error
            return getattr(self._bare, name)

        def __setattr__(self, name, value):
            if is_bare := self._is_bare_setting(name):
                setattr(self._bare, name, value)
            if not is_bare or name in vars(self):
                super().__setattr__(name, value)

        def __delattr__(self, name):
            if self._is_bare_setting(name) and name not in vars(self):
                delattr(self._bare, name)
            else:
                super().__delattr__(name)

    def _is_bare_setting(self, name: str) -> bool:
        if self._bare is None or name.startswith("_") or callable(getattr(type(self), name, None)):
            return False
        # A name that neither has may be one that was deleted, as `mock.patch` does to restore it.
        return name not in vars(self) or hasattr(self._bare, name)


def rehearse(wrapper: Any, name: str, seen: Observation, /, *args: Any, **keywords: Any) -> None:
    """Call a method of an enforcing wrapper, with a guard that changes nothing."""

    def work(guard: Guard) -> None:
        enforcing = copy(wrapper)
        enforcing._guard = guard
        getattr(enforcing, name)(*args, **keywords)

    seen.rehearse(work)
