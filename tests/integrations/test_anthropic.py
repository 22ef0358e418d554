import asyncio
import re
import runpy
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from anthropic.lib.tools import ToolError
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool
from hypothesis import given, settings

import graphs
from phase_memory import ConfigError, Runtime
from phase_memory.guard import Guard
from phase_memory.integrations.anthropic import AsyncGovernedMemoryTool, GovernedMemoryTool
from phase_memory.integrations.markdown import MarkdownBackend
from phase_memory.ports import Item, Ref
from ways_out import check, in_its_namespace, memories

EXAMPLE = Path(__file__).parents[2] / "examples/anthropic"
ScriptedModel = runpy.run_path(str(EXAMPLE / "offline_api.py"))["ScriptedModel"]
REQUEST = {"model": "scripted", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
ANN = {"tenant": "ann"}
MAIL, OTHER_MAIL = "ann@example.com", "someone.else@example.org"
RESTRICTED = "---\nlabels: [restricted]\n---\n"
WAITS = "waits for a person's review"


def command(name, path, **arguments):
    return {"command": name, "path": f"/memories/{path}".rstrip("/"), **arguments}


def view(path="", **arguments):
    return command("view", path, **arguments)


def create(path, text):
    return command("create", path, file_text=text)


def replace(path, old, new):
    return command("str_replace", path, old_str=old, new_str=new)


def insert(path, line, text):
    return command("insert", path, insert_line=line, insert_text=text)


def delete(path):
    return command("delete", path)


def rename(old, new):
    return {"command": "rename", "old_path": f"/memories/{old}", "new_path": f"/memories/{new}"}


def run(tool, *commands):
    """What a model is told, through the SDK's runner. An error starts with "!"."""
    model = ScriptedModel(*commands)

    async def awaited():
        async with model.async_client() as client:
            await client.beta.messages.tool_runner(**REQUEST, tools=[tool]).until_done()

    if isinstance(tool, AsyncGovernedMemoryTool):
        asyncio.run(awaited())
    else:
        with model.client() as client:
            client.beta.messages.tool_runner(**REQUEST, tools=[tool]).until_done()
    assert len(model.results) == len(commands)
    return ["!" * each.get("is_error", False) + each["content"] for each in model.results]


def contents(folder):
    found = (each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_text() for each in found}


class Memory:
    """Ann's folder, with these files in it."""

    def __init__(self, base, files):
        self.folder = base / "memories/ann"
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.runtime = Runtime(policy={"denied_labels": ["restricted"]})
        self.tool = GovernedMemoryTool(self.runtime, ANN, base_path=base)

    def run(self, *commands):
        return run(self.tool, *commands)

    def files(self):
        return contents(self.folder)

    def approve(self):
        for action in self.runtime.list_reviews(policy_context=ANN).data["actions"]:
            self.runtime.record_review(action, approved=True, actor="dpo", policy_context=ANN)
        return self.tool.apply_approved()


@pytest.fixture
def memory(tmp_path_factory):
    return lambda files: Memory(tmp_path_factory.mktemp("base"), files)


SCRIPT = [
    view(),
    create("a.md", "".join(f"line {n}\n" for n in range(300))),
    create("b/c.md", "---\nname: Tea\ntags: [home, 2027-01-01]\n---\nTea\ntea, tea\n記憶"),
    *(create(path, "") for path in ("b/d/e.md", "b.md", "B2.txt", "a.md", "b", "", "../x")),
    *map(view, ["", "b", "b/d", "b/../b.md", "./b//c.md", "none", "a.md/x"]),
    *(view("a.md", view_range=each) for each in ([2, 4], [299, -1], [0, 1], [5, 2], [1], [9, 999])),
    {"command": "view", "path": "/other"},
    replace("a.md", "line 17\n", "one\ntwo\n"),
    replace("a.md", "line 0", ""),
    *(replace("b/c.md", old, "x") for old in ("tea", "coffee", "name: Tea\n" * 2, "記", "home")),
    replace("none", "a", "b"),
    replace("B2.txt", "", "first"),
    *(insert("b/c.md", line, "new\n") for line in (-1, 99, 7, 4)),
    *(insert("b.md", line, text) for line, text in [(0, ""), (1, "a\nb"), (3, "")]),
    view("b/c.md"),
    rename("none", "x"),
    rename("a.md", "b"),
    delete("none"),
    rename("a.md", "z/a.md"),
    rename("b", "y"),
    delete("y/d"),
    delete("b.md"),
    view(),
]


@pytest.mark.parametrize("kind", [GovernedMemoryTool, AsyncGovernedMemoryTool])
def test_it_answers_and_stores_as_the_sdks_own_tool(tmp_path, kind):
    def without_folder_sizes(answers):
        return [re.sub(r"(?m)^\S+(\t/memories(\S*/|/b|/b/d)?)$", r"\1", each) for each in answers]

    runtime = Runtime()
    ours = kind(runtime, base_path=tmp_path / "ours", tenants=False)
    runtime.import_profile({"id": "p", "review": {"required": []}}, approval_marker="m")
    theirs = BetaLocalFilesystemMemoryTool(tmp_path / "theirs")
    assert ours.to_dict() == theirs.to_dict()
    assert without_folder_sizes(run(ours, *SCRIPT)) == without_folder_sizes(run(theirs, *SCRIPT))
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")


@settings(max_examples=30, deadline=None)
@given(memories, graphs.contexts)
def test_exactly_what_the_oracle_allows_reaches_the_model(nodes, context):
    nodes = [node | {"tenant": node.get("tenant") or "acme"} for node in nodes]
    context = context | {"tenant": context.get("tenant") or "acme", "all_tenants": False}

    def read(runtime, nodes, context):
        with TemporaryDirectory() as base:
            tool = GovernedMemoryTool(runtime, context, base_path=base)
            items = [Item(Ref(node["id"], node["tenant"]), node) for node in nodes]
            MarkdownBackend(Path(base, "memories")).put(items)
            listed = re.findall(r"/memories/(n\d)", tool.call(view()))
            for id in set(graphs.IDS).difference(listed):
                with pytest.raises(ToolError, match="does not exist"):
                    tool.call(view(id))
            return [tool.call(view(id)) for id in listed]

    check(read, in_its_namespace, True, nodes, context, has_receipt=True)


def test_a_withheld_file_is_like_a_missing_one(memory):
    def answers(files):
        place = memory({"tea.md": "Tea", **files})
        said = place.run(
            *map(view, ["", "hr", "hr/pay.md"]),
            *(replace("hr/pay.md", guess, "x") for guess in ("90,000", "80,000")),
            insert("hr/pay.md", 99, "x"),
            *(rename(path, "mine") for path in ("hr", "hr/pay.md")),
            *map(delete, ["hr", "hr/pay.md"]),
        )
        assert place.files() == {"tea.md": "Tea", **files}
        return said

    assert answers({"hr/pay.md": f"{RESTRICTED}Earns 90,000"}) == answers({})
    assert answers({"hr/pay.md": "---\nlabels: [\n---\nEarns 90,000"}) == answers({})


@pytest.mark.parametrize("line", ["secret: true", "status: archived", "expires: 2001-01-01"])
def test_a_file_that_is_not_shown_is_not_overwritten_and_confirms_no_guess(memory, line):
    text = f"---\n{line}\n---\nEarns 90,000"
    place = memory(files := {"hr/pay.md": text, "mine/a.md": "Tea", "mine/pay.md": "Tea"})
    (said,) = set(
        place.run(
            create("hr/pay.md", text),
            create("hr/pay.md", "Earns 80,000"),
            rename("mine/a.md", "hr/pay.md"),
            rename("mine", "hr"),
        )
    )
    assert said.startswith("!memory: already exists")
    assert not place.approve()["applied"] and place.files() == files


def test_no_answer_depends_on_a_scrubbed_value(memory):
    def answers(mail):
        return memory({"a.md": f"---\ncontact: {mail}\n---\nMail {mail}\nBye\n"}).run(
            view(),
            *(replace("a.md", guess, "x") for guess in (MAIL, "ann@", "example.com", "@")),
            replace("a.md", "Bye", f"Or {MAIL}"),
            insert("a.md", 4, MAIL),
            replace("a.md", "contact: '[REDACTED:email]'", f"contact: {MAIL}"),
            replace("a.md", "Mail [REDACTED:email]", f"Mail {MAIL}"),
            view("a.md"),
        )

    said = answers(MAIL)
    assert said == answers(OTHER_MAIL)
    assert [each.startswith("!") for each in said] == [False, *[True] * 4, *[False] * 5]


def test_edits_keep_hidden_values_and_comments(memory):
    header = f"---\n# Ask {OTHER_MAIL} first\ncontact:   {MAIL}\n---\n"
    place = memory({"a.md": f"{header}Home {MAIL}\nWork {OTHER_MAIL}\n"})
    said = place.run(
        replace("a.md", "Work [REDACTED:email]", "Work [REDACTED:email] (old)"),
        insert("a.md", 3, "Addresses"),
        view("a.md"),
    )
    assert "@" not in str(said) and "!" not in str(said)
    assert place.files() == {"a.md": f"{header}Addresses\nHome {MAIL}\nWork {OTHER_MAIL} (old)\n"}


def test_an_edit_cannot_expose_a_value_or_store_a_placeholder(memory):
    place = memory(files := {"a.md": "password: " + "hunter2" + "Xq9!\n"})
    (shown,) = place.run(view("a.md"))
    said = place.run(replace("a.md", "password:", "pet:"), create("b.md", shown))
    assert "hunter2" not in shown and place.files() == files
    assert all(each.startswith("!The memory was not changed") for each in said)


@pytest.mark.parametrize("line", ["labels: [hr]", "tags: [hr]", "expires_at: 2999-01-01"])
def test_editing_front_matter_lifts_no_restriction_without_a_review(memory, line):
    for edit in (
        replace("a.md", f"{line}\n", ""),
        replace("a.md", line, f"# {line}"),
        replace("a.md", line, f"x{line}"),
        replace("a.md", line, line.replace("hr", "").replace("2999", "3999")),
        replace("a.md", line, f"---\n{line}"),
        insert("a.md", 0, "Title"),
    ):
        place = memory(files := {"a.md": f"---\n{line}\n---\nPay\n"})
        (said,) = place.run(edit)
        assert said.startswith("!") and WAITS in said and place.files() == files


def test_a_reviewer_can_let_a_restriction_go(memory):
    place = memory({"a.md": "---\nlabels: [hr]\n---\nPay\n"})
    place.run(replace("a.md", "labels: [hr]\n", ""))
    place.approve()
    assert place.files() == {"a.md": "Pay\n"}


def test_a_path_is_free_only_once_its_deletion_is_approved(memory):
    place = memory(files := {"a.md": "---\nlabels: [hr]\n---\nPay\n"})
    said = place.run(delete("a.md"), rename("a.md", "b.md"), create("a.md", "Tea"))
    assert all(each.startswith("!") for each in said) and place.files() == files
    (action,) = place.runtime.list_reviews(policy_context=ANN).data["actions"]
    place.runtime.record_review(action, approved=True, actor="dpo", policy_context=ANN)
    place.run(create("a.md", "Tea"))
    assert place.files() == {"a.md": "Tea"}


def test_an_edit_does_not_undo_one_that_came_between(memory, monkeypatch):
    place, update = memory({"a.md": "Tea\n"}), Guard.update

    def late(*arguments, **keywords):
        (place.folder / "a.md").write_text("Tea\nCoffee\n")
        return update(*arguments, **keywords)

    monkeypatch.setattr(Guard, "update", late)
    first, _ = place.run(*[insert("a.md", 0, "Milk")] * 2)
    assert first.startswith("!") and place.files() == {"a.md": "Milk\nTea\nCoffee\n"}


def test_a_rename_keeps_the_labels_that_are_kept_beside_a_file(memory):
    place = memory({"b/a.md": "Pay", "b/c.md": "Tea"})
    place.runtime.label("anthropic", ["b/a.md"], add=["hr"], policy_context=ANN, actor="dpo")
    place.run(rename("b", "z"))
    context = ANN | {"denied_labels": ["hr"]}
    other = GovernedMemoryTool(place.runtime, context, base_path=place.folder.parents[1])
    (listed,) = run(other, view())
    assert "z/c.md" in listed and "a.md" not in listed and "z/a.md" in place.files()


def test_a_rename_does_not_escape_a_restriction_that_waits(memory):
    place = memory(files := {"a.md": "Pay\n"})
    said = place.run(insert("a.md", 0, "---\nlabels: [hr]\n---"), rename("a.md", "b.md"))
    assert all(each.startswith("!") for each in said) and place.files() == files


def test_a_folders_deletion_waits_and_leaves_what_is_withheld(memory):
    withheld = {"b/pay.md": f"{RESTRICTED}Pay", "bb.md": "Beside"}
    place = memory(files := {"b/a.md": "One", "b/c/d.md": "Two", **withheld})
    said, listed = place.run(delete("b"), view("b"))
    assert said.startswith("!") and WAITS in said and "does not exist" in listed
    assert place.files() == files
    assert len(place.approve()["receipts"]) == 2 and place.files() == withheld


def test_a_rename_keeps_restrictions_and_hidden_values_and_its_deletion_waits(memory):
    text = f"---\nlabels: [hr]\n---\nMail {MAIL}\n"
    place = memory(files := {"b/a.md": text, "b/pay.md": f"{RESTRICTED}Pay"})
    said, listed = place.run(rename("b", "c"), view())
    assert WAITS in said and "/c/a.md" in listed and "/b" not in listed
    assert place.files() == files | {"c/a.md": text}
    place.approve()
    assert place.files() == {"c/a.md": text, "b/pay.md": files["b/pay.md"]}


def test_a_rename_whose_deletion_is_refused_says_what_it_did(memory):
    place = memory({"a.md": "Tea"})
    place.run(delete("a.md"))
    (action,) = place.runtime.list_reviews(policy_context=ANN).data["actions"]
    place.runtime.record_review(action, approved=False, actor="dpo", policy_context=ANN)
    (said,) = place.run(rename("a.md", "b.md"))
    assert said.startswith("!Copied 1 of 1") and "rejected" in said
    assert place.files() == {"a.md": "Tea", "b.md": "Tea"}


def test_bad_arguments_are_errors_that_a_model_can_correct(memory, caplog):
    place = memory(files := {"a.md": "Tea", "b/c.md": "Coffee"})
    said = place.run(
        {"command": "view"},
        view("a.md", view_range=["a", "b"]),
        view("a.md", view_range=3),
        command("create", "new.md"),
        command("str_replace", "a.md", old_str="Tea"),
        insert("a.md", "last", "x"),
        create("a.md/x", "x"),
        create(".git/config", "x"),
        create("A.md", "x"),
        create("new.md", "---\na: b: c\n---\n"),
        delete(""),
        rename("b", "b/d"),
        rename("", "x"),
    )
    assert all(each.startswith("!") for each in said) and place.files() == files
    assert "Error occurred" not in caplog.text and str(place.folder) not in str(said)


def test_one_tool_serves_each_caller_in_their_own_folder(tmp_path):
    caller = {"tenant": "ann"}
    tool = AsyncGovernedMemoryTool(Runtime(), lambda: caller, base_path=tmp_path)
    run(tool, create("a.md", "Ann's"))
    caller["tenant"] = "bob"
    assert "a.md" not in run(tool, view(), create("a.md", "Bob's"))[0]
    caller["all_tenants"] = True
    with pytest.raises(ToolError, match=WAITS):
        asyncio.run(tool.clear_all_memory())
    caller.clear()
    assert run(tool, view())[0].startswith("!")
    caller["tenant"] = "ann"
    assert "Ann's" in run(tool, view("a.md"))[0]
    assert contents(tmp_path / "memories") == {"ann/a.md": "Ann's", "bob/a.md": "Bob's"}


def test_a_missing_tenant_stops_start_up(tmp_path):
    with pytest.raises(ConfigError, match="tenants=False"):
        GovernedMemoryTool(Runtime(), base_path=tmp_path)


def test_it_takes_its_folder_from_the_config(tmp_path):
    (tmp_path / "memories").mkdir()
    (config := tmp_path / "phase-memory.toml").write_text(
        'gateway.use = "allow-all"\nsinks = [{ use = "memory" }]\nstore.use = "memory"\n'
        '[backends.notes]\nuse = "markdown"\npath = "memories"\ntenants = false\n'
    )
    with Runtime.from_config(config) as runtime:
        run(GovernedMemoryTool(runtime, name="notes"), create("a.md", "Tea"))
        GovernedMemoryTool(runtime, name="notes", base_path=tmp_path, tenants=False)
        for keyword in ({"base_path": tmp_path / "other"}, {"tenants": True}):
            with pytest.raises(ConfigError, match="disagrees"):
                GovernedMemoryTool(runtime, name="notes", **keyword)
    assert contents(tmp_path / "memories") == {"a.md": "Tea"}


def test_the_example_shows_its_model_nothing_hidden(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    example = runpy.run_path(str(EXAMPLE / "assistant.py"))
    sent = str(example["model"].results)
    assert "Mondays with [REDACTED:aws_token]" in sent and WAITS in sent
    assert not any(word in sent for word in (example["KEY"], "leaving", "nuts"))
    assert example["stored"] == f"Deploys on Mondays with {example['KEY']}\n"
