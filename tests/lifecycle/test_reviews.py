"""An approval fits one action, on the content that was reviewed, once."""

from dataclasses import replace

import pytest
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from phase_memory import ConfigError, Denied, InvalidInput, NotFound, ReviewRecord, Runtime
from phase_memory.digest import action_id
from phase_memory.policy.review_records import PassphraseNeeded, load_signing_key, sign_review
from phase_memory.ports import Decision
from phase_memory.testing import FixedClock
from stores import approve, backup, carry_out, pending, recalled, refusal, rows, stocked
from support import EMAIL, FunctionGateway, node


def asked(**options):
    runtime = stocked(node("a", "one"), node("b", "two"), **options)
    return runtime, pending(runtime.stabilize("g", "a", actor="agent"))


def record(action, **fields):
    given = {"reviewed_action_id": action["id"], "reviewer": "reviewer", "approved": True}
    return ReviewRecord(**given | {"source_digests": action["source_digests"]} | fields)


def test_an_action_waits_for_its_approval_and_uses_it_up():
    runtime, action = asked()
    assert action["id"] == action_id(action)
    assert refusal(runtime.apply_lifecycle, [action]) == "review_required"
    review = approve(runtime, action["id"][7:13]).data["review"]
    assert runtime.apply_lifecycle([action]).data["applied"] == [action["id"]]
    assert backup(runtime)["a"]["phase"] == "stabilized"
    assert refusal(runtime.apply_lifecycle, [action], reviews=[review]) == "review_used"


def test_an_approval_is_not_used_again_when_the_same_action_comes_round():
    runtime = stocked(node("a"))
    first = pending(runtime.request_delete("g", "a"))
    review = approve(runtime, first).data["review"]
    runtime.apply_lifecycle([first])
    carry_out(runtime, runtime.import_graph([node("a")], "g"))
    assert pending(runtime.request_delete("g", "a")) == first
    assert refusal(runtime.apply_lifecycle, [first], reviews=[review]) == "review_used"


def test_a_review_of_another_action_does_not_fit():
    runtime, action = asked()
    other = pending(runtime.request_delete("g", "a"))
    assert refusal(runtime.apply_lifecycle, [other], reviews=[record(action)]) == "review_mismatch"


def test_an_approval_goes_stale_even_if_the_content_is_changed_back():
    runtime, action = asked()
    review = approve(runtime, action).data["review"]
    runtime.import_graph([node("a", "edited")], "g")
    runtime.refresh("g", "a", restore=1)
    assert refusal(runtime.apply_lifecycle, [action]) == "review_stale"
    assert refusal(approve, runtime, action) == "review_stale"
    assert runtime.list_reviews().data["status"] == {action["id"]: "stale"}
    again = pending(runtime.stabilize("g", "a"))
    assert refusal(runtime.apply_lifecycle, [again], reviews=[review]) == "review_stale"


def test_an_approval_expires_and_cannot_be_postdated():
    runtime, action = asked(clock=(clock := FixedClock()))
    approve(runtime, action)
    clock.advance(days=8)
    assert refusal(runtime.apply_lifecycle, [action]) == "review_expired"
    late = record(action, timestamp="2031-01-01T00:00:00Z")
    assert refusal(runtime.apply_lifecycle, [action], reviews=[late]) == "review_expired"


def test_a_rejection_yields_only_to_a_later_approval():
    runtime, action = asked(clock=FixedClock())
    older = approve(runtime, action).data["review"]
    approve(runtime, action, approved=False)
    for options in (
        {},
        {"reviews": [older]},
        {"reviews": [older | {"review_id": "new"}]},
        {"approval_marker": "m"},
    ):
        assert refusal(runtime.apply_lifecycle, [action], **options) == "review_rejected"
    assert refusal(runtime.stabilize, "g", "a") == "review_rejected"
    approve(runtime, action)
    assert runtime.apply_lifecycle([action]).data["applied"]


def test_the_requester_cannot_approve_unless_the_config_says_so():
    runtime, action = asked()
    with pytest.raises(Denied, match=r"review_by_requester.*allow_self_review"):
        approve(runtime, action, actor="agent")
    own = record(action, reviewer="agent")
    assert refusal(runtime.apply_lifecycle, [action], reviews=[own]) == "review_by_requester"
    runtime, action = asked(review={"allow_self_review": True})
    approve(runtime, action, actor="agent")
    assert runtime.apply_lifecycle([action]).data["applied"]


def test_a_dry_run_is_no_way_to_approve_ones_own_action():
    runtime = stocked(node("a"))
    action = pending(runtime.request_delete("g", "a", dry_run=True, actor="ops"))
    approve(runtime, action, actor="ops")
    assert refusal(runtime.apply_lifecycle, [action], actor="ops") == "review_by_requester"
    assert runtime.request_delete("g", "a", actor="ops").data["applied"] == []


@pytest.mark.parametrize(
    "change",
    [
        {"requires_review": False},
        {"nodes": ["b"]},
        {"kind": "delete"},
        {"parameters": {"phase": "rigid"}},
        {"source_digests": {}},
        {"graph_id": "other"},
    ],
)
@pytest.mark.parametrize("renamed", [True, False])
def test_nothing_in_an_action_is_believed(change, renamed):
    runtime, action = asked()
    review, before = approve(runtime, action).data["review"], rows(runtime)
    altered = action | change
    altered["id"] = action_id(altered) if renamed else action["id"]
    assert refusal(runtime.apply_lifecycle, [altered], reviews=[review]) == "review_mismatch"
    assert refusal(runtime.apply_lifecycle, [altered]) in ("review_required", "review_stale")
    assert rows(runtime) == before


def test_a_batch_is_all_or_nothing_and_a_dry_run_spends_nothing():
    runtime, action = asked()
    other = pending(runtime.request_delete("g", "b"))
    approve(runtime, action)
    before = rows(runtime, "case")
    assert refusal(runtime.apply_lifecycle, [action, other]) == "review_required"
    assert runtime.apply_lifecycle([action], dry_run=True).dry_run
    assert rows(runtime, "case") == before
    assert (
        len(runtime.apply_lifecycle([action, other], reviews=[record(other)]).data["applied"]) == 2
    )


def test_two_actions_on_one_node_are_not_applied_together():
    runtime, action = asked()
    both = [action, pending(runtime.request_delete("g", "a"))]
    with pytest.raises(InvalidInput, match="one at a time"):
        runtime.apply_lifecycle(both, approval_marker="m")


def test_a_marker_is_audited_as_one_and_needs_the_config():
    runtime, action = asked()
    runtime.apply_lifecycle([action], approval_marker="local test")
    event = runtime.sinks[0].events[-2]
    assert (event["operation_kind"], event["details"]["marker"]) == ("review.record", True)
    runtime, action = asked(review={})
    with pytest.raises(Denied, match=r"review_required.*allow_marker"):
        runtime.apply_lifecycle([action], approval_marker="local test")


@pytest.mark.parametrize("options", [{"approval_marker": "m"}, {"reviews": "forged"}])
def test_one_who_may_not_review_cannot_bring_a_review_along(options):
    gateway = FunctionGateway(
        lambda r: Decision(r.actor != "agent" or r.operation != "review.record")
    )
    runtime, action = asked(gateway=gateway, review={"allow_marker": True})
    options = {"reviews": [record(action)]} if "reviews" in options else options
    assert refusal(runtime.apply_lifecycle, [action], actor="agent", **options) == "gateway_denied"


def test_obligations_reach_the_envelope_and_the_log():
    runtime, action = asked()
    approve(runtime, action, obligations=["notify-owner"])
    assert runtime.apply_lifecycle([action]).policy_decision.obligations == ("notify-owner",)
    assert runtime.sinks[0].events[-1]["policy_decision"]["obligations"] == ["notify-owner"]


def test_a_gateway_can_ask_for_a_review_of_any_change_and_of_no_read():
    runtime = stocked(node("a"), gateway=(gateway := FunctionGateway()))
    gateway.answer = lambda r: Decision(True, "", ["review"] * (r.actor == "agent"))
    edit = runtime.refresh("g", "a", "edited", actor="agent")
    added = runtime.import_graph([node("b", "new")], "g", actor="agent")
    assert refusal(runtime.apply_lifecycle, [pending(edit)]) == "review_required"
    assert refusal(runtime.plan_activation, "g", actor="agent") == "gateway_denied"
    assert backup(runtime) == {"a": node("a")}
    carry_out(runtime, edit)
    carry_out(runtime, added)
    assert [each["text"] for each in backup(runtime).values()] == ["edited", "new"]


def test_with_listed_keys_only_signed_records_count(tmp_path):
    key, other = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
    line = key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH).decode()
    file = tmp_path / "id_ed25519"
    file.write_bytes(
        key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.OpenSSH, keys.NoEncryption())
    )
    runtime, action = asked(review={"reviewers": {"reviewer": line}, "allow_marker": True})
    for options in ({}, {"signing_key": other}, {"signing_key": key, "actor": "stranger"}):
        assert refusal(approve, runtime, action, **options) == "review_unsigned"
    flipped = replace(sign_review(record(action, approved=False), key), approved=True)
    for options in (
        {"reviews": [record(action)]},
        {"reviews": [flipped]},
        {"approval_marker": "m"},
    ):
        assert refusal(runtime.apply_lifecycle, [action], **options) == "review_unsigned"
    approve(runtime, action, signing_key=file, reason="fine", obligations=["tell"])
    assert runtime.apply_lifecycle([action]).data["applied"]


@pytest.mark.parametrize(
    "table",
    [
        {"alow_marker": True},
        {"expires_after": 7},
        {"reviewers": {}},
        {"reviewers": {"a": "ssh-rsa x"}},
    ],
)
def test_a_mistyped_review_table_stops_start_up(table):
    with pytest.raises(ConfigError, match=r"\[review\]"):
        Runtime(review=table)


@pytest.mark.parametrize("verdict", ["false", 1, None])
def test_a_verdict_is_a_boolean(verdict):
    runtime, action = asked()
    with pytest.raises(InvalidInput, match="approved"):
        approve(runtime, action, approved=verdict)


@pytest.mark.parametrize(("yes", "no"), [("True", "FALSE"), (1, 0), ("yes", "no")])
def test_a_saved_record_may_spell_its_verdict_in_other_ways(yes, no):
    runtime, action = asked()
    saved = record(action).to_dict()
    given = [saved | {"approved": no}]
    assert refusal(runtime.apply_lifecycle, [action], reviews=given) == "review_rejected"
    for unclear in ("", "maybe", None, 2):
        with pytest.raises(InvalidInput, match="approved"):
            runtime.apply_lifecycle([action], reviews=[saved | {"approved": unclear}])
    assert runtime.apply_lifecycle([action], reviews=[saved | {"approved": yes}]).data["applied"]


def test_an_action_that_was_saved_without_its_nulls_is_the_same_action():
    runtime, action = asked()
    approve(runtime, action)
    saved = {name: value for name, value in action.items() if value is not None}
    assert saved != action
    assert runtime.apply_lifecycle([saved]).data["applied"] == [action["id"]]


def test_an_unknown_abbreviation_is_not_found():
    runtime, action = asked()
    with pytest.raises(NotFound):
        runtime.show_review("ffff" if action["id"][7] != "f" else "0000")


def test_a_review_shows_a_scrubbed_diff():
    runtime = stocked(node("a", "old", phase="rigid"))
    action = pending(runtime.refresh("g", "a", f"write to {EMAIL}\n+labels: []"))
    shown = runtime.show_review(action).data
    assert shown["diff"][-2:] == [
        '-text: "old"',
        '+text: "write to [REDACTED:email]\\n+labels: []"',
    ]
    assert not shown["exact"]
    assert EMAIL in runtime.show_review(action, raw=True).data["diff"][-1]


def test_a_review_does_not_show_a_withheld_node_that_is_to_be_opened_up():
    runtime = stocked(node("a", "zebra", labels=["hr"]), policy={"denied_labels": ["hr"]})
    action = pending(runtime.refresh("g", "a", fields={"labels": []}))
    approve(runtime, action, reason="the zebra is no secret")
    assert "zebra" not in str([runtime.show_review(action).data, runtime.list_reviews().data])
    runtime.apply_lifecycle([action])
    assert recalled(runtime) == ["a"]
    assert not runtime.read_node("g", "a", revision=1).data["allowed"]


def test_an_unsafe_id_goes_by_its_digest():
    runtime = stocked(node(EMAIL))
    action = pending(runtime.stabilize("g", EMAIL))
    assert EMAIL not in str([action, runtime.show_review(action).data, runtime.sinks[0].events])
    approve(runtime, action)
    runtime.apply_lifecycle([action])
    assert runtime.read_node("g", action["nodes"][0]).data["node"]["phase"] == "stabilized"


@pytest.mark.parametrize("operation", ["node.read", "event.read"])
def test_a_gateway_that_closes_one_graph_closes_its_reviews(operation):
    runtime, action = asked(gateway=(gateway := FunctionGateway()))
    gateway.answer = lambda r: Decision((r.graph_id, r.operation) != ("g", operation))
    if operation == "node.read":
        assert runtime.show_review(action).data["changes"][0]["before"]["reasons"] == ["gateway"]
    else:
        assert refusal(runtime.show_review, action) == "gateway_denied"
        assert runtime.list_reviews().data["actions"] == []


def test_an_edit_is_no_way_to_archive_for_one_who_may_not():
    gateway = FunctionGateway(
        lambda r: Decision((r.actor, r.operation) != ("agent", "memory.archive"))
    )
    runtime = stocked(node("a"), gateway=gateway)
    action = pending(runtime.import_graph([node("a", archived=True)], "g", actor="agent"))
    approve(runtime, action)
    assert refusal(runtime.apply_lifecycle, [action], actor="agent") == "gateway_denied"
    assert runtime.apply_lifecycle([action]).data["applied"]


def test_an_encrypted_key_takes_its_passphrase(tmp_path):
    key, file = Ed25519PrivateKey.generate(), tmp_path / "id_ed25519"
    locked = keys.PrivateFormat.OpenSSH.encryption_builder().kdf_rounds(1).build(b"open sesame")
    file.write_bytes(key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.OpenSSH, locked))
    with pytest.raises(PassphraseNeeded):
        load_signing_key(file)
    with pytest.raises(InvalidInput, match="passphrase is wrong"):
        load_signing_key(file, "guess")
    assert load_signing_key(file, "open sesame").public_key() == key.public_key()


@pytest.mark.parametrize("hidden", [node("a", "zebra", secret=True), node("a", EMAIL)])
def test_an_edit_does_not_confirm_a_guess_at_what_is_hidden(hidden):
    runtime = stocked(hidden)

    def digest(text):
        envelope = runtime.refresh("g", "a", text, fields={"seen": 1}, dry_run=True)
        return envelope.data["actions"][0]["content_digest"]

    assert digest(None) != digest(hidden["text"])
