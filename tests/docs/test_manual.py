"""The tests of the pages are only as good as what follows them."""

import pytest

from manual import follow


def follow_blocks(folder, *blocks):
    page = folder / "page.md"
    page.write_text("".join(f"```{kind}\n{text}\n```\n" for kind, text in blocks))
    return follow(page, folder)


def test_files_variables_and_names_carry_over(tmp_path):
    names = follow_blocks(
        tmp_path,
        ("sh", "mkdir inner\ncd inner\nword=tea"),
        ('text title="note"', "Likes"),
        ("sh", "echo $(cat note) green $word"),
        ("text", "Likes … tea"),
        ("python", "import os"),
        ("python", "place = os.path.basename(os.getcwd())"),
    )
    assert names["place"] == "inner"


@pytest.mark.parametrize(
    "blocks",
    [
        [("sh", "false\ntrue")],
        [("sh", "false | cat")],
        [("sh", "echo tea"), ("text", "coffee")],
        [("python", "print('tea')"), ("text", "coffee")],
        [("toml", "unchecked = true")],
        [("sh {.unknown}", "true")],
    ],
)
def test_a_wrong_or_unchecked_block_fails(tmp_path, blocks):
    with pytest.raises(AssertionError):
        follow_blocks(tmp_path, *blocks)
