"""The pages in a real Chromium, as a person on a privacy team would use them."""

import runpy
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from logs import require
from phase_memory.audit import PublicKey, verify_certificate
from service import in_thread, workspace
from stores import EVERYONE, of, pending
from support import EMAIL, TOKEN, node

HOSTILE = (
    '"><img src=x onerror="document.title=1"><script>document.title=2</script></p></form>'
    '<a href="javascript:1" style="width:9%">{{ 7 * 7 }}</a></main>'
)
OPS = {"actor": "ops", **EVERYONE}
NOTES = '[backends.notes]\nuse = "markdown"\npath = "notes"\ntenants = true\n'


@pytest.fixture(scope="module")
def browser():
    chromium = require(shutil.which("chromium"), "Chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[offline])


@pytest.fixture
def page(browser):
    """Fails the test if a page breaks its own policy, or asks for anything that is not there."""
    with browser.new_context() as context:
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        yield page
    assert complaints == []


@pytest.fixture
def service(tmp_path, page):
    (tmp_path / "notes/acme").mkdir(parents=True)
    with in_thread(workspace(tmp_path, NOTES), "reviewer") as service:
        page.goto(service.url + service.app.state.link.path)
        yield service


@pytest.fixture
def demo(tmp_path, page):
    stock = runpy.run_path(str(Path(__file__).parents[2] / "examples/demo/inbox.py"))["stock"]
    with in_thread(stock(tmp_path), "dana") as service:
        page.goto(service.url + service.app.state.link.path)
        yield service


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def downloaded(page, name):
    with page.expect_download() as started:
        page.get_by_text(name, exact=True).click()
    return started.value.path().read_text()


def notices(page):
    return page.locator(".notices li").all_inner_texts()


def filter_by(page, name, choice):
    page.goto(page.url.partition("?")[0])
    page.get_by_text("Filter", exact=True).click()
    page.locator(f"select[name={name}]").select_option(label=choice)
    press(page, "Apply filter")
    press(page, "Select all", "link")


def forty_requests(service):
    """Eight each of deletions, planted edits, planted memories, unlabellings and lost files."""
    for at in range(8):
        agent = service.runtime.bind(actor=f"agent:{at}", tenant=("acme", "globex")[at % 2])
        ids = [f"{name}{at}" for name in ("gone", "edited", "labelled")]
        agent.import_graph([node(id, f"Old {id}", tags=["vip"]) for id in ids], "g")
        agent.request_delete("g", ids[0])
        with agent.agent_run() as run:
            run.mark_untrusted("https://shop.example/reviews")
            agent.refresh("g", ids[1], f"Planted {at}")
            agent.import_graph([node(f"new{at}", f"New {at}")], "g")
        agent.label("g", ids[2], remove="vip")
        (service.folder / f"notes/acme/{at}.md").write_text(f"File {at}")
        service.runtime.request_delete("notes", f"{at}.md", actor="agent:files", **of("acme"))


def test_forty_mixed_items_are_worked_through(service, page):
    forty_requests(service)
    page.reload()
    assert "40 changes are waiting" in page.inner_text("main")
    assert page.locator("article").count() == 25
    press(page, "Next page", "link")
    assert page.locator("article").count() == 15

    filter_by(page, "kind", "Edit")
    assert page.locator("article ins").first.inner_text() == "Planted 0"
    assert "https://shop.example/reviews" in page.inner_text("article")
    page.get_by_placeholder("Reason").fill("From a web page.")
    page.keyboard.press("Enter")  # which must not approve them
    press(page, "Reject")
    assert [each.split(":")[0] for each in notices(page)] == ["Rejected"] * 8

    filter_by(page, "reason", "It deletes a memory")
    press(page, "Approve and apply")
    assert [each.split(":")[0] for each in notices(page)] == ["Applied"] * 16
    assert sum("Erased." in each for each in notices(page)) == 8
    assert sum("Copies may remain" in each for each in notices(page)) == 8  # the files

    press(page, "Inbox", "link")
    page.get_by_role("link", name="Select all").focus()
    for key in ("Tab", "Space", "Tab", "Tab", "Space"):  # the first two, by keyboard alone
        page.keyboard.press(key)
    with page.expect_navigation():
        page.get_by_role("button", name="Approve and apply").press("Enter")
    assert len(notices(page)) == 2
    press(page, "Details", "link")
    press(page, "Approve and apply")
    press(page, "Select all", "link")
    press(page, "Approve and apply")
    assert len(notices(page)) == 13 and "Nothing is waiting" in page.inner_text("main")

    left = {each["id"]: each for each in service.runtime.export_graph("g", **OPS).data["nodes"]}
    assert left.keys() == {
        f"{name}{at}" for name in ("edited", "labelled", "new") for at in range(8)
    }
    for at in range(8):
        assert left[f"edited{at}"]["text"] == f"Old edited{at}"
        assert not left[f"labelled{at}"].get("tags")
    assert not [*service.folder.glob("notes/acme/*.md")]


@pytest.mark.parametrize("width", [1200, 360])
def test_hostile_text_is_shown_as_text_within_the_window(service, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    text = f"{HOSTILE} \u202eevil\u200b\U000e0041 {'W' * 200} {EMAIL} {TOKEN}"
    agent = service.runtime.bind(actor=f"agent:{HOSTILE}", tenant=HOSTILE)
    agent.import_graph([node(HOSTILE, text, tags=[HOSTILE], **{HOSTILE: HOSTILE})], HOSTILE)
    agent.compile_package(HOSTILE)
    with agent.agent_run(HOSTILE) as run:
        run.mark_untrusted(HOSTILE)
        action = pending(agent.request_delete(HOSTILE, HOSTILE))

    def check(*, has_text=False):
        shown = page.inner_text("body")
        assert HOSTILE in shown and EMAIL not in shown and TOKEN not in shown
        assert not has_text or "⟨U+202E⟩evil⟨U+200B⟩⟨U+E0041⟩" in shown
        assert page.locator("script, main img, [style], [href^=javascript]").count() == 0
        assert page.title().endswith("phase-memory")
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.reload()
    check(has_text=True)
    for link in ("Details", HOSTILE):
        press(page, link, "link")
        check(has_text=True)
    for link in ("Prompts it reached", "Memories", "Audit", "Scan"):
        press(page, link, "link")
        check()
    press(page, "Scan")
    check()
    page.goto(f"{service.url}/review/{action['id']}")
    press(page, "Undo all that came from", "link")
    assert page.input_value("[name=source]") == HOSTILE and "1 request" in page.inner_text("main")
    page.go_back()
    page.get_by_placeholder("Reason").fill(HOSTILE)
    press(page, "Reject")
    check()
    press(page, "View", "link")
    assert page.inner_text(".timeline .text") == HOSTILE


def test_a_memory_is_found_traced_put_back_labelled_and_forgotten(demo, page):
    assert page.locator("article").count() == 5
    press(page, "Memories", "link")
    page.get_by_label("Search").fill("ANNUAL seats")
    press(page, "Search")
    assert page.locator(".rows li").count() == 1
    press(page, "150 seats", "link")
    assert "ticket-4688" in page.inner_text("aside")
    press(page, "Prompts it reached", "link")
    assert "agent:support in ticket-47" in page.inner_text(".timeline")
    press(page, "Overview", "link")
    press(page, "Go back to this version")
    assert "120 seats" in page.inner_text(".text.large")
    page.get_by_label("Label to add").fill("restricted")
    press(page, "Add")
    assert "Withheld" in page.inner_text("main") and "seats" not in page.inner_text("main")
    page.get_by_text("Forget this memory").click()
    press(page, "Yes, forget it")
    press(page, "View", "link")
    assert "Delete a memory" in page.inner_text("h1") and "dana" in page.inner_text("aside")


def test_a_conversation_is_undone_from_one_of_its_memories(service, page):
    agent = service.runtime.bind(actor="agent:a", tenant="acme")
    agent.import_graph([node("seat", "Prefers the aisle")], "g")
    with agent.agent_run("chat-7"):
        agent.refresh("g", "seat", "Prefers the cargo hold")
        agent.import_graph([node("fee", "Pays any fee")], "g")
    agent.compile_package("g")
    page.goto(f"{service.url}/memory?graph=g&id=seat")
    press(page, "Undo all that this conversation wrote", "link")
    assert all(each in page.inner_text("main") for each in ("2 memories", "Is deleted", "agent:a"))
    press(page, "Ask to undo")
    assert agent.compile_package("g").data["selected"] == []

    press(page, "Inbox", "link")
    assert page.get_by_role("checkbox").count() == 0  # its changes are not on this screen
    press(page, "Open it", "link")
    assert page.locator("ins").all_inner_texts() == ["aisle"]
    (action,) = service.runtime.list_reviews(**OPS).data["actions"]
    service.runtime.record_review(action, approved=True, **OPS)
    page.reload()
    press(page, "Apply")
    assert [each["text"] for each in agent.compile_package("g").data["selected"]] == [
        "Prefers the aisle"
    ]


def test_the_reports_draw_their_charts_and_can_be_kept(demo, page):
    press(page, "Audit", "link")
    assert "Verified" in page.inner_text(".status")
    assert page.locator(".columns i").last.bounding_box()["height"] > 10
    press(page, "Scan", "link")
    press(page, "Scan")
    assert "Found 1 credential" in page.inner_text(".status")
    assert "--graph support" in downloaded(page, "Download")


def test_a_person_is_erased_and_the_certificate_verifies(demo, page):
    globex = {"actor": "dana", **of("globex")}
    demo.runtime.refresh("support", "tone", "Was referred by Priya Nair.", **globex)
    press(page, "Erase", "link")
    page.get_by_label("Tenant The id").fill("acme")
    page.get_by_label("Names").fill("Priya Nair\n\n")
    page.get_by_label("Your reference").fill("DSR-12")
    assert "billing@acme.example" in downloaded(page, "Download their data")
    press(page, "Ask to erase")
    press(page, "View", "link")
    assert (
        "support: delivery" in page.inner_text("main")
        and "Priya Nair." in page.locator("del").all_inner_texts()
    )
    press(page, "Approve and apply")
    press(page, "View", "link")
    assert "6 deleted, 1 with mentions" in page.inner_text("main")
    key = PublicKey.parse((demo.folder / "keys/signing.pub").read_text())
    stated = verify_certificate(downloaded(page, "Download the certificate"), key)
    assert (stated["case"], stated["complete"], stated["reviewers"]) == ("DSR-12", True, ["dana"])
    assert "Priya" not in str(demo.runtime.export_graph("support", raw=True, actor="dana").data)
    press(page, "Erase", "link")
    assert "DSR-12 Applied" in page.inner_text(".timeline")
