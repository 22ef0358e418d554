import base64
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phase_memory.recall.tokens import estimate_tokens

# Counted by o200k, cl100k, Tekken and SmolLM2, as benches/bench_tokens.py loads them.
SAMPLES = {
    "English": (
        "Dana prefers a window seat, and would rather take the train when the trip is short.",
        (18, 19, 19, 19),
    ),
    "English note": (
        "The staging database was moved last week; ask the platform team before a migration.",
        (16, 16, 16, 16),
    ),
    "Chinese": (
        "她每周二晚上去学钢琴，最喜欢的作曲家是肖邦，但是不喜欢在别人面前演奏。",
        (29, 48, 36, 66),
    ),
    "Japanese": (
        "来週の会議は木曜日に変更になりました。資料は前日までにメールで送ってください。",
        (25, 37, 26, 70),
    ),
    "Korean": (
        "그는 매운 음식을 잘 못 먹어서 회식 장소를 정할 때 미리 물어봐야 합니다.",
        (25, 42, 22, 84),
    ),
    "Vietnamese": (
        "Chị ấy thích uống cà phê sữa đá vào buổi sáng và thường đi làm bằng xe buýt.",
        (24, 38, 26, 59),
    ),
    "Russian": (
        "Он предпочитает получать отчёты по пятницам и не отвечает на звонки вечером.",
        (20, 35, 24, 57),
    ),
    "Arabic": (
        "تفضل العميلة التواصل عبر البريد في الصباح ولا تحب المكالمات الطويلة.",
        (19, 42, 16, 57),
    ),
    "Hindi": ("उसे सुबह जल्दी उठना पसंद है और वह हर रविवार अपनी माँ को फ़ोन करती है।", (20, 70, 28, 78)),
    "Thai": ("ลูกค้าชอบที่นั่งริมหน้าต่างและไม่ทานอาหารทะเลเพราะแพ้กุ้ง", (25, 51, 35, 104)),
    "emoji": ("🎉🥳🚀🧠🦀🐍👍🏽🇵🇹❤️🔥", (23, 36, 50, 37)),
    "code": (
        "def mean(rows):\n    return sum(r.size_kb for r in rows) / max(len(rows), 1)\n",
        (24, 23, 24, 30),
    ),
    "JSON": (
        '{"order_id": "W4471", "items": [{"sku": 88213, "qty": 2}], "paid": true}',
        (30, 30, 37, 40),
    ),
    "numbers": ("2031-04-17 08:45:12, 1499.95, 0.0375, 48213377, -12.5, 60601", (38, 38, 59, 59)),
    "hash": (hashlib.sha256(b"a").hexdigest(), (33, 33, 51, 51)),
    "base64": (base64.b64encode(hashlib.sha512(b"a").digest()).decode(), (58, 61, 68, 71)),
}

any_text = st.text(st.characters(exclude_categories=()))


@pytest.mark.parametrize("kind", SAMPLES)
def test_no_kind_of_text_is_badly_undercounted(kind):
    text, (*multilingual, english_only) = SAMPLES[kind]
    assert estimate_tokens(text) >= 0.8 * max(multilingual)
    assert estimate_tokens(text) >= 0.45 * english_only


@pytest.mark.parametrize("kind", SAMPLES)
def test_no_kind_of_text_wastes_the_budget(kind):
    text, (*multilingual, _) = SAMPLES[kind]
    assert estimate_tokens(text) <= 1.35 * max(multilingual)


@pytest.mark.parametrize("kind", ["English", "English note"])
def test_english_is_counted_a_little_high(kind):
    text, counts = SAMPLES[kind]
    assert max(counts) <= estimate_tokens(text) <= 1.35 * min(counts)


def test_only_the_empty_text_is_free():
    assert estimate_tokens("") == 0
    characters = map(chr, [*range(0x800), *range(0x800, 0x110000, 0x100)])
    assert min(map(estimate_tokens, characters)) == 1


@given(any_text, any_text)
def test_texts_that_fit_apart_fit_together(first, second):
    apart = estimate_tokens(first) + estimate_tokens(second)
    assert apart - 1 <= estimate_tokens(first + second) <= apart
