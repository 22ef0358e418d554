import traceback
from datetime import timedelta

import pytest

from phase_memory import ConfigError, InvalidInput, ReviewRecord
from phase_memory.policy.profile import (
    BUILT_IN,
    ReviewRules,
    WriteRules,
    read_profile,
    read_settings,
)
from phase_memory.policy.review_records import read_action_fields, read_review

HUSH = "hush" + "-hush"
RECORD = ReviewRecord(reviewed_action_id="action:1", reviewer="bo", approved=True)
ACTION = {"kind": "delete", "nodes": ["a"], "parameters": {}, "source_digests": {"a": "0"}}


def message(kind, read, *given):
    with pytest.raises(kind) as raised:
        read(*given)
    assert HUSH not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def test_settings_are_read_as_people_spell_them():
    review = {"allow_marker": "Yes", "expires_after": "never", "reviewers": None}
    expected = ReviewRules(True, False, None), WriteRules(True, timedelta(days=30))
    assert read_settings(review, {"scrub": 1}) == expected
    assert read_settings({"allow_marker": True}, {}) == (ReviewRules(True), WriteRules(False))
    assert read_settings({"expires_after": "2 Hours"}, {})[0].expires_after == timedelta(hours=2)


@pytest.mark.parametrize(
    ("review", "writes", "expected"),
    [
        ({"allow_markers": True}, {}, "[review]: field 'allow_markers': is not known; did you"),
        ({"allow_markers": None}, {}, "[review]: field 'allow_markers': is not known; did you"),
        ({5: True}, {}, "[review]: field '5': is not known; use one of"),
        ({"expires_after": True}, {}, "[review]: field 'expires_after': must be a time"),
        ({"expires_after": "999999999w"}, {}, "[review]: field 'expires_after': must be a time"),
        ({"reviewers": {"bo": HUSH}}, {}, "[review]: field 'reviewers': the key of 'bo' must"),
        ({}, {"scrub": HUSH}, "[writes]: field 'scrub': must be true or false"),
        ({}, [HUSH], "[writes]: must be a table, not list"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(review, writes, expected):
    assert message(ConfigError, read_settings, review, writes).startswith(expected)


def test_a_profile_keeps_the_text_that_goes_into_an_action_id():
    assert read_profile({"id": "default"}) == BUILT_IN
    given = {"id": 7, "lifecycle": {"stale_after": " 2 Weeks"}, "budget": {"max_items": "3.0"}}
    assert read_profile(given).stated == BUILT_IN.stated | {
        "id": "7",
        "lifecycle": BUILT_IN.stated["lifecycle"] | {"stale_after": "2 Weeks"},
        "budget": {"max_items": 3, "max_tokens": None},
    }


def test_a_review_record_is_read_from_its_json():
    assert read_review(RECORD.to_dict() | {"approved": "yes", "reason": None}) == RECORD
    assert read_review(RECORD.to_dict() | {"obligations": "tell"}).obligations == ("tell",)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"approved": None}, "'approved': is missing"),
        ({"approved": None, "aproved": True}, "'aproved': is not known; did you mean 'approved'?"),
        ({"approved": " "}, "'approved': is empty; give true or false"),
        ({"reason": [HUSH]}, "'reason': must be a string, not list"),
    ],
)
def test_a_bad_review_record_is_refused(change, expected):
    assert (
        message(InvalidInput, read_review, RECORD.to_dict() | change) == f"review: field {expected}"
    )


def test_an_action_gets_back_its_nulls_and_nothing_in_it_is_converted():
    nulls = {"graph_id": None, "tenant": None, "content_digest": None}
    assert read_action_fields(ACTION | {"id": "x"}) == ACTION | nulls | {"id": "x"}
    assert "list of ids" in message(InvalidInput, read_action_fields, ACTION | {"nodes": [1]})
    for field, value in (("tenant", 5), ("nodes", HUSH), ("parameters", None)):
        problem = message(InvalidInput, read_action_fields, ACTION | {field: value})
        assert f"'{field}': is missing or changed" in problem
