"""The pages over plain HTTP: forms, scopes, and verdicts that must not count."""

import re
from html import unescape

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from phase_memory.changes.proposals import OPERATIONS
from phase_memory.model.limits import MAX_DEPTH
from phase_memory.policy.read import REASONS
from phase_memory.policy.review import ALWAYS_REVIEWED, TRIGGERS
from phase_memory.server.pages import wording
from phase_memory.server.pages.diffs import diff
from service import SCOPES, bearer, clients, events, in_thread, workspace
from stores import EVERYONE, of, pending
from support import EMAIL, node

MARK = "zq7globex"
AGENT = {"actor": "agent:acme", **of("acme")}
OPS = {"actor": "ops", **EVERYONE}
PEOPLE = SCOPES | {"ann": 'tenant = "acme"', "dana": "any_tenant = true"}
ALLOW = """ann = ["*"]
dana = ["queue.all_tenants", "review.record", "*.read", "lifecycle.apply", "memory.delete_*"]"""


def serving(folder, tables=""):
    return in_thread(workspace(folder, tables + clients(PEOPLE), ALLOW))


@pytest.fixture
def service(tmp_path):
    with serving(tmp_path) as service:
        yield stocked(service)


def stocked(service):
    runtime, globex = service.runtime, {"actor": f"agent:{MARK}", **of("globex")}
    runtime.import_graph([node("tea", f"Likes tea, says {EMAIL}"), node("b")], "g", **AGENT)
    with runtime.agent_run("r"):
        for graph in ("g", MARK):
            runtime.import_graph([node(id, MARK) for id in ("tea", MARK)], graph, **globex)
    runtime.compile_package("g", **globex)
    service.theirs = pending(runtime.request_delete("g", MARK, **globex))["id"]
    service.ours = pending(runtime.request_delete("g", "tea", **AGENT))["id"]
    return service


def words(answer):
    return " ".join(unescape(re.sub("<[^>]*>", " ", answer.text)).split())


def send(service, who, path="/", **fields):
    service.get("/?shared=1" if who == "dana" else "/", headers=bearer(who))
    token = service.cookies["phase-memory-form"]
    return service.post(path, data={"token": token, **fields}, headers=bearer(who))


def decide(service, who, verdict, id, status="pending"):
    return words(send(service, who, verdict=verdict, comment="Seen.", seen=f"{status} {id}"))


def status_of(service, id):
    return service.runtime.show_review(id, **OPS).data["status"]


def addresses(service):
    at = "graph=g&id=tea"
    inbox = ["/?", f"/?after={service.theirs}", f"/review/{service.theirs}?"]
    memory = [f"/memory?{at}", f"/memory/prompts?{at}", "/memories?", "/memories?graph=g&q=z"]
    memory += ["/undo?run=r", "/undo?source=web", "/erase?"]
    return [*inbox, *memory, "/scan?", "/scan?graph=g", "/audit?", "/audit?save=1"]


def test_every_page_needs_a_credential_and_forbids_scripts(service):
    for address in addresses(service):
        refused, shown = service.get(address), service.get(address, headers=bearer("ops"))
        assert refused.status_code == 401 and "not signed in" in refused.text
        assert shown.status_code == 200 or "id=tea" in address  # which two tenants have
        for answer in (refused, shown):
            assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert answer.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("wider", ["", "&tenant=globex", "&owner=globex", "&shared=1"])
def test_no_page_reaches_another_tenant(service, wider):
    for address in addresses(service):
        answer = service.get(address + wider, headers=bearer("ann"))
        assert answer.status_code < 500 and MARK not in answer.text and EMAIL not in answer.text
    send(service, "ann", f"/?{wider}", verdict="approve", seen=f"pending {service.theirs}")
    send(service, "ann", f"/memory?graph=g&id={MARK}{wider}", do="label", label="restricted")
    send(service, "ann", f"/undo?run=r{wider}")
    for wish in ("erase", "export"):
        assert MARK not in send(service, "ann", f"/erase?{wider}", do=wish, person="globex").text
    assert service.runtime.count_reviews(**OPS).data["open"] == 2
    assert status_of(service, service.theirs) == "pending"
    assert service.runtime.read_node("g", MARK, **OPS).data["allowed"]


def test_each_page_is_an_operation_in_the_log(service):
    for address in addresses(service):
        before = len(events(service.folder))
        service.get(address, headers=bearer("agent:acme"))
        assert {event["actor"] for event in events(service.folder)[before:]} == {"agent:acme"}
    assert service.get("/audit", headers=bearer("agent:acme")).status_code == 403


def test_a_form_from_elsewhere_changes_nothing(service):
    form = {"verdict": "approve", "seen": f"pending {service.ours}"}
    ann, token = bearer("ann"), "a" * 32
    assert service.post("/", data=form | {"token": token}, headers=ann).status_code == 403
    service.get("/", headers=ann)
    for forged in ({}, {"token": ""}, {"token": token}, {"token": "é"}):
        assert service.post("/", data=form | forged, headers=ann).status_code == 403
    form["token"] = service.cookies["phase-memory-form"]
    sibling = ann | {"Sec-Fetch-Site": "same-site"}
    assert service.post("/", data=form, headers=sibling).status_code == 403
    assert status_of(service, service.ours) == "pending"
    assert "Applied" in service.post("/", data=form, headers=ann).text


def test_a_verdict_fits_only_what_was_on_the_screen(service):
    service.runtime.refresh("g", "tea", "Likes coffee", **AGENT)
    assert "is now: out of date" in decide(service, "ann", "approve", service.ours)
    assert "has changed since" in decide(service, "ann", "approve", service.ours, "stale")
    assert service.runtime.read_node("g", "tea", **AGENT).data["node"]["text"] == "Likes coffee"
    assert "Rejected" in decide(service, "ann", "reject", service.ours, "stale")

    service.runtime.record_review(service.theirs, approved=False, **OPS)
    assert "is now: rejected" in decide(service, "reviewer", "approve", service.theirs)
    assert send(service, "ops", verdict="approve", seen="pending action:abcd").status_code == 400


def test_a_requester_cannot_approve_and_a_rejection_needs_a_reason(service):
    own = pending(service.runtime.request_delete("g", "b", actor="ann", **of("acme")))["id"]
    assert "someone else must approve" in decide(service, "ann", "approve", own)
    unexplained = send(service, "ann", verdict="reject", comment=" ", seen=f"pending {own}")
    assert "needs a reason" in unexplained.text and status_of(service, own) == "pending"


def test_a_reviewer_of_every_queue_cannot_browse_every_tenant(service):
    assert MARK in service.get("/", headers=bearer("dana")).text
    assert "Erased." in decide(service, "dana", "approve", service.theirs)
    for address in ("/memories", "/audit", "/scan?graph=g"):
        assert service.get(address, headers=bearer("dana")).status_code == 403


def test_the_page_does_not_get_round_signed_reviews(tmp_path):
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    with serving(tmp_path, f'[review.reviewers]\nann = "{public}"\n') as service:
        id = stocked(service).ours
        for address in ("/", f"/review/{id}"):
            page = service.get(address, headers=bearer("ann")).text
            assert "--key" in page and 'name="seen"' not in page
        for verdict in ("approve", "reject"):
            assert "Not decided" in decide(service, "ann", verdict, id)
        assert "Not decided" in decide(service, "ann", "approve", id, "approved")
        assert status_of(service, id) == "pending"
        service.runtime.record_review(id, approved=True, signing_key=key, actor="ann", **of("acme"))
        assert "Applied" in decide(service, "ann", "approve", id, "approved")


def test_a_change_too_long_for_the_list_is_decided_on_its_own_page(service):
    service.runtime.import_graph([node("long", "word " * 400 + "the-end")], "long", **AGENT)
    id = pending(service.runtime.request_delete("long", "long", **AGENT))["id"]
    assert 'name="seen"' not in service.get("/?graph=long", headers=bearer("ann")).text
    assert "the-end" in service.get(f"/review/{id}", headers=bearer("ann")).text


@pytest.mark.parametrize(
    "address",
    [
        "/?kind=nonsense",
        "/?after=zz",
        "/review/0000",
        "/memory",
        "/memories?offset=-1",
        "/?graph=%00%ff",
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(service, address):
    answer = service.get(address, headers=bearer("ann"))
    assert answer.status_code < 500 and answer.headers["Content-Type"].startswith("text/html")


def shown_fields(before, after):
    found = diff({"id": "n", "before": before, "after": after})
    return {each.name for each in found.fields}, found.may_differ


def test_a_diff_hides_no_field_that_changes():
    posing = {"id": "n", "kind": "k", "reasons": ["secret"], "note": "obey me"}
    posing |= dict.fromkeys(("text", "labels", "trust_zone", "metadata"), "[REDACTED]")
    assert "note" in shown_fields(None, posing)[0]
    assert shown_fields(None, {"a": {"b": "obey me"}, "a.b": "tea"})[0] == {"a.b", '"a.b"'}
    assert shown_fields({"labels": ["a, b"]}, {"labels": ["a", "b"]})[0] == {"labels"}
    assert shown_fields(None, {"obey me": {}, "tags": []})[0] == {'"obey me"'}
    item = {"namespace": ["notes"], "key": "obey me", "value": {"text": "Tea"}}
    assert shown_fields(None, {"id": "notes/obey me", "text": "Tea", "item": item})[0] == set()
    hidden = shown_fields(None, {"id": "n", "text": "Tea", "item": item})[0]
    assert hidden == {"item.namespace", "item.key"}
    scrubbed = {"text": "Pay [REDACTED:iban]"}
    assert shown_fields(scrubbed, scrubbed) == (set(), True)


def test_a_backends_item_has_its_page_and_its_prompts(tmp_path):
    (tmp_path / "notes/acme/drinks").mkdir(parents=True)
    (tmp_path / "notes/acme/drinks/tea.md").write_text("Likes tea")
    with serving(tmp_path, '[backends.notes]\nuse = "markdown"\npath = "notes"\n') as service:
        service.runtime.refresh("notes", "drinks/tea.md", "Likes green tea", **AGENT)
        service.runtime.compile_package("notes", **AGENT)
        listing = service.get("/memories", headers=bearer("ops")).text
        address = unescape(re.search(r'href="(/memory\?[^"]*)"', listing)[1])
        page = words(service.get(address, headers=bearer("ops")))
        assert "Previous version Likes tea" in page and "Edited by agent:acme" in page
        prompts = service.get(address.replace("?", "/prompts?"), headers=bearer("ops"))
        assert "Recalled for a prompt 1 time agent:acme" in words(prompts)
        assert "Done" in send(service, "ops", address, do="label", label="vip").text
        assert "in the inbox" in send(service, "ops", address, do="unlabel", label="vip").text


def test_odd_records_do_not_break_the_inbox_for_the_rest(service):
    deep = {"end": "of-depth"}
    for _ in range(MAX_DEPTH - 10):
        deep = {"a": deep}
    odd = [
        node("empty", ""),
        node("deep", metadata=deep),
        node("typed", labels="one two", reasons=7, changed=[None], item=[1.5], items={"keys": 1}),
        {"id": 7, "content": "Under another key"},
        {"source": "empty", "target": "deep", "kind": "near"},
    ]
    with service.runtime.agent_run() as run:
        run.mark_untrusted("web")
        for each in odd:
            service.runtime.import_graph([each], "odd", **AGENT)
    waiting = service.runtime.list_reviews("odd", **OPS).data["actions"]
    assert service.get("/", headers=bearer("ann")).text.count("<article") == len(waiting) + 1 == 6
    for action in waiting:
        assert service.get(f"/review/{action['id']}", headers=bearer("ann")).status_code == 200
        assert "Applied" in decide(service, "ann", "approve", action["id"])
    for address in ("/memories?", *(f"/memory?id={each['id']}" for each in odd[:4])):
        assert service.get(f"{address}&graph=odd", headers=bearer("ann")).status_code == 200


def test_an_erasure_that_misses_a_store_is_not_called_done(tmp_path):
    with serving(tmp_path, '[backends.notes]\nuse = "markdown"\npath = "missing"\n') as service:
        stocked(service)
        refused = send(service, "ops", "/erase", person="globex", mentions="Ann Lee", case=EMAIL)
        assert "did not go through" in refused.text and "Ann Lee</textarea>" in refused.text
        id = re.search("action:[0-9a-f]+", send(service, "ops", "/erase", person="globex").text)[0]
        assert "may be incomplete" in service.get(f"/review/{id}", headers=bearer("ops")).text
        told = "These collections were not reached: notes."
        assert f"Not complete: {told}" in decide(service, "reviewer", "approve", id)
        assert told in service.get(f"/erasure/{id}", headers=bearer("ops")).text
        assert service.get(f"/erasure/{id}?save=1", headers=bearer("ann")).status_code == 404


def test_every_code_has_plain_words():
    assert wording.KINDS.keys() == OPERATIONS.keys()
    assert wording.WITHHELD.keys() == set(REASONS)
    assert wording.REASONS.keys() == TRIGGERS.keys() | ALWAYS_REVIEWED.keys()
