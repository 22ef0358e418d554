"""A tool gets the value behind a placeholder, and nothing else does."""

import re
from contextlib import suppress

import pytest

from agent_apps import FETCH, FRAMEWORKS, SPACE, call, remember

BOB, EVE = "bob@example.com", "eve@example.com"
EMAIL = {"mail": {"kinds": ["email"]}}


@pytest.fixture(params=["plain", "streamed"])
def mode(request):
    return request.param


@pytest.fixture(params=FRAMEWORKS)
def start(request, mode):
    def start(reveal=EMAIL):
        app = FRAMEWORKS[request.param](mode=mode, reveal=reveal)
        request.addfinalizer(app.files.close)
        app.inner.put(SPACE, "people", {"text": f"Bob is {BOB} and Eve is {EVE}"})
        return app

    return start


def mail(*names, text="Hello"):
    """A model that copies each person's placeholder from its prompt."""

    def step(prompt):
        found = (re.search(rf"{name} is (\[.*?\])", prompt)[1] for name in names)
        return [("mail", {"to": each, "text": text}) for each in found]

    return step


def leaks(app):
    places = (app.prompts, app.kept(), app.runtime.sinks[0].events)
    return [place for place in places if "@example.com" in str(place)]


def test_each_call_gets_its_own_value(start):
    app = start()
    app.turn(mail("Bob", "Eve"), mail("Bob"))
    assert sorted(app.mails) == [BOB, BOB, EVE]
    assert "Sent to [REDACTED:email:" in app.prompts[-1]
    assert not leaks(app)


def test_a_call_that_a_person_approves_gets_its_value(start):
    app = start()
    app.needs_approval = ["mail"]
    app.turn(mail("Bob"))
    assert app.mails == [BOB]
    assert not leaks(app)


@pytest.mark.parametrize("failure", ["bounce", "crash"])
def test_an_error_does_not_give_the_value_away(start, failure):
    app = start()
    with suppress(RuntimeError):  # LangGraph lets an unhandled error end the run, and saves it
        app.turn(mail("Bob", text=failure))
    assert app.mails == [BOB]
    assert re.search("has bounced|Refused", app.kept())
    assert not leaks(app)


def test_a_tool_that_the_config_does_not_name_gets_the_placeholder(start):
    app = start({})
    app.turn(mail("Bob"))
    assert app.mails[0].startswith("[REDACTED:email:")


def test_an_untrusted_run_is_refused(start):
    app = start()
    app.turn(FETCH, mail("Bob"))
    assert not app.mails
    assert "The tool was not called: the policy" in app.prompts[-1]


def test_the_config_can_allow_an_untrusted_run(start):
    app = start({"mail": {"kinds": ["email"], "untrusted": True}})
    app.turn(FETCH, mail("Bob"))
    assert app.mails == [BOB]


def test_a_tool_that_is_not_trusted_gets_a_value_once(start):
    app = start()
    app.trusted = []
    app.turn(mail("Bob"), mail("Eve"))
    assert app.mails == [BOB]


def test_another_kind_is_refused_and_the_run_stays_trusted(start):
    app = start({"mail": {"kinds": ["phone"]}})
    app.trusted = ["remember"]
    app.turn(mail("Bob"))
    app.turn(remember("Likes tea"))
    assert "The tool was not called" in app.prompts[-1]
    assert not app.mails
    assert not app.held()


def test_another_threads_placeholder_is_refused(start):
    app = start()
    app.turn(thread="other")
    app.turn(mail("Bob")(app.prompts[-1]), call("mail", to="[REDACTED:email]", text=""))
    assert not app.mails
    assert app.prompts[-1].count("a placeholder that is not known") == 2
