import os
import stat
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphs
from phase_memory import ConfigError, InvalidInput, Runtime, StoreError
from phase_memory.formats import front_matter
from phase_memory.integrations.markdown import MarkdownBackend
from phase_memory.ports import Item, Query, Ref
from phase_memory.testing import MemoryBackendContract
from support import EMAIL
from ways_out import check, in_its_namespace, memories

ANN, EVERYONE = {"tenant": "ann"}, {"all_tenants": True}
NOTE = "---\n# Reviewed in May\nname: 'Tea'  # short\nlabels:\n  - home\n---\nLikes tea\nNo milk\n"
VALUE = {"name": "Tea", "labels": ["home"], "text": "Likes tea\nNo milk\n"}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "memories").mkdir()
    return tmp_path / "memories"


@pytest.fixture
def runtime():
    return Runtime(policy={"denied_labels": ["restricted"]})


def save(root, name, content):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def govern(runtime, root, context=ANN, **options):
    return runtime.govern(MarkdownBackend(root, **options), policy_context=context, actor="agent")


def keys(guard):
    return [item.ref.key for item in guard.search()]


def problems(root, **options):
    page = MarkdownBackend(root, **options).list_items(Query(all_tenants=True), None)
    return {item.ref.key: item.problem for item in page.items if item.problem}


class TestContract(MemoryBackendContract):
    @pytest.fixture
    def backend(self, root):
        return MarkdownBackend(root)


@pytest.mark.parametrize("tenants", [True, False])
@settings(max_examples=40, deadline=None)
@given(memories, graphs.contexts)
def test_exactly_what_the_oracle_allows_leaves_the_folder(tenants, nodes, context):
    def read(runtime, nodes, context):
        with TemporaryDirectory() as folder:
            backend = MarkdownBackend(folder, tenants=tenants)
            backend.put([Item(Ref(node["id"], node.get("tenant")), node) for node in nodes])
            return [each.value for each in runtime.govern(backend, policy_context=context).search()]

    nodes = [n | {"tenant": (n.get("tenant") or "acme") if tenants else None} for n in nodes]
    check(read, in_its_namespace, True, nodes, context, has_receipt=True)


def test_a_folder_with_no_tenants_must_say_so(runtime, root):
    save(root, "MEMORY.md", "- notes on Ann")
    save(root, "ann/review.md", "Is often late")
    with pytest.raises(ConfigError, match="set tenants = false"):
        MarkdownBackend(root)
    assert keys(govern(runtime, root, None, tenants=False)) == ["MEMORY.md", "ann/review.md"]
    assert "no tenant's folder" in problems(root, tenants=True)["MEMORY.md"]
    assert govern(runtime, root, tenants=True).get("MEMORY.md") is None


def test_a_tenant_cannot_write_what_every_tenant_reads(runtime, root):
    with pytest.raises(InvalidInput, match="no tenant"):
        govern(runtime, root, tenants=False).put("tea.md", {"text": "mine"})
    with pytest.raises(InvalidInput, match="has a tenant"):
        govern(runtime, root, None).put("ann/tea.md", {"text": "anyone's"})
    assert not [*root.iterdir()]


def test_a_missing_folder_is_an_error(runtime, root):
    guard = govern(runtime, root)
    root.rmdir()
    for call in (guard.search, lambda: guard.get("a.md"), lambda: guard.put("a.md", {"text": ""})):
        with pytest.raises(StoreError, match="cannot be used"):
            call()
    with pytest.raises(ConfigError, match="there is no folder"):
        MarkdownBackend(root)


@pytest.mark.parametrize(
    "key",
    [
        *("../bob/pay.md", "a/../../bob/pay.md", "{root}/bob/pay.md", "..\\bob\\pay.md"),
        *("./a", "a//b", "a/", "a\0", "a\nb", ".git/config", "x" * 256, "a/" * 40 + "b"),
    ],
)
def test_no_path_leaves_the_tenants_folder(runtime, root, key):
    theirs, key = save(root, "bob/pay.md", "Bob's"), key.format(root=root)
    save(root, "ann/a/tea.md", "Ann's")
    guard, before = govern(runtime, root), sorted(root.rglob("*"))
    assert guard.get(key) is None
    with pytest.raises(InvalidInput):
        guard.put(key, {"text": "mine"})
    MarkdownBackend(root).delete([Item(Ref(key, "ann"), {})])
    assert sorted(root.rglob("*")) == before and theirs.read_text() == "Bob's"


def test_a_key_with_no_tenant_does_not_lead_into_a_tenants_folder(runtime, root):
    save(root, "bob/pay.md", "Bob's")
    assert govern(runtime, root).get("bob/pay.md") is None
    assert govern(runtime, root, None).get("bob/pay.md") is None


@pytest.mark.parametrize("tenant", ["..", ".", "bob/a", "ann/../bob", "/", ".git"])
def test_a_tenant_must_be_one_name(runtime, root, tenant):
    save(root, "bob/a/pay.md", "Bob's")
    guard = govern(runtime, root, {"tenant": tenant})
    for call in (guard.search, lambda: guard.get("pay.md"), lambda: guard.put("a", {"text": ""})):
        with pytest.raises(InvalidInput, match="cannot name a folder"):
            call()


@pytest.mark.parametrize(
    ("tenant", "key"), [("Ann", "caf\xe9.md"), ("ann", "CAF\xc9.md"), ("ann", "cafe\u0301.md")]
)
def test_names_that_differ_only_in_case_are_never_one_file(runtime, root, tenant, key):
    save(root, "ann/caf\xe9.md", "Ann's")
    guard = govern(runtime, root, {"tenant": tenant})
    assert guard.get(key) is None
    with pytest.raises(InvalidInput, match="only in case"):
        guard.put(key, {"text": "mine"})


def test_no_link_is_followed_and_each_is_named(runtime, root):
    theirs, outside = save(root, "bob/pay.md", "Bob's"), save(root.parent, "other.md", "Other")
    save(root, "ann/tea.md", "Ann's")
    (root / "ann/soft.md").symlink_to(theirs)
    (root / "ann/hard.md").hardlink_to(outside)
    (root / "ann/folder").symlink_to(theirs.parent)
    (root / "cat").symlink_to(theirs.parent)
    guard, backend = govern(runtime, root), MarkdownBackend(root)
    assert keys(guard) == ["tea.md"] and not keys(govern(runtime, root, {"tenant": "cat"}))
    assert not any(map(guard.get, ["soft.md", "hard.md", "folder/pay.md"]))
    assert problems(root).keys() == {"soft.md", "hard.md", "folder", "cat"}
    for ref in (Ref("folder/pay.md", "ann"), Ref("pay.md", "cat")):
        with pytest.raises(InvalidInput, match="file or link"):
            backend.put([Item(ref, {"text": "mine"})])
        backend.delete([Item(ref, {})])
    backend.put([Item(Ref(key, "ann"), {"text": "mine"}) for key in ("soft.md", "hard.md")])
    assert (theirs.read_text(), outside.read_text()) == ("Bob's", "Other")


def test_what_is_no_readable_text_is_listed_with_its_problem(runtime, root):
    save(root, "ann/tea.md", "Tea")
    save(root, "ann/photo.png", b"\x89PNG\xff")
    save(root, "ann/.trash/old.md", "Old")
    save(root, "ann/" + os.fsdecode(b"caf\xe9.md"), "Latin")
    save(root, "ann/.git/HEAD", "ref")
    os.truncate(save(root, "ann/large.md", ""), 17 << 20)
    os.mkfifo(root / "ann/pipe")
    assert keys(govern(runtime, root)) == ["tea.md"]
    assert problems(root).keys() == {"photo.png", ".trash", "caf\\xe9.md", "large.md", "pipe"}


@pytest.mark.parametrize(
    "header",
    [
        "labels: [restricted\n---\n",
        "labels: [restricted]\n",
        "labels:[restricted]\n---\n",
        "labels: [restricted]\nlabels: []\n---\n",
        "metadata: {secret: true, secret: false}\n---\n",
        "<<: {labels: [restricted]}\n---\n",
        "<<: {labels: [restricted]}\nlabels: []\n---\n",
        "a0: &a0 [x]\n"
        + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
        + "---\n",
        "a: " + "[" * 1000 + "]" * 1000 + "\n---\n",
        "a: " + "9" * 5000 + "\n---\n",
        "a: !!python/name:builtins.len\n---\n",
        "a: !!binary aGk=\n---\n",
        "a: !!bool private\n---\n",
        'a: "\\ud800"\n---\n',
        "text: private\n---\n",
        "description: private: yes\n---\n",
        "tenant: bob\n---\n",
        "expires_at: soon\n---\n",
    ],
    ids=lambda header: header[:30],
)
def test_front_matter_in_doubt_withholds_only_its_file(runtime, root, caplog, header):
    save(root, "ann/bad.md", f"---\n{header}private")
    save(root, "ann/good.md", NOTE)
    assert keys(govern(runtime, root)) == ["good.md"]
    assert "private" not in caplog.text
    assert "bad.md" in caplog.text or header.startswith("<<")


SAVED = {
    "clean": NOTE.encode(),
    "BOM": NOTE.encode("utf-8-sig"),
    "CRLF": NOTE.replace("\n", "\r\n").encode(),
    "CR": NOTE.replace("\n", "\r").encode(),
    "UTF-16": NOTE.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": NOTE.encode("utf-16-le"),
    "mixed": NOTE.replace("\n", "\r\n", 6).encode(),
    "blank lines": f"\n\n{NOTE}".encode(),
    "spaces": NOTE.replace("---", "--- \t").encode(),
    "dots": NOTE.replace("\n---", "\n...").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_alike_however_it_was_saved_and_keeps_its_bytes(runtime, root, way):
    path, guard = save(root, "ann/tea.md", SAVED[way]), govern(runtime, root)
    assert guard.get("tea.md").value == VALUE
    assert guard.put("tea.md", VALUE).data["applied"]
    assert path.read_bytes() == SAVED[way]


def test_an_edit_of_the_body_keeps_comments_line_endings_and_hidden_values(runtime, root):
    original = f"{NOTE}Mail {EMAIL}\n".replace("\n", "\r\n").encode()
    path, guard = save(root, "ann/tea.md", original), govern(runtime, root)
    shown = guard.get("tea.md").value
    assert EMAIL not in str(shown)
    guard.put("tea.md", shown | {"text": shown["text"].replace("No milk", "Milk")})
    assert path.read_bytes() == original.replace(b"No milk", b"Milk")


def test_words_stay_as_they_were_typed():
    source = "labels: [no, 007, 12:30]\nversion: 1.10\nday: 2027-01-01\nsecret: true\nn: 3\n"
    value = front_matter.parse(f"---\n{source}---\n")
    assert value["labels"] == ["no", "007", "12:30"] and value["version"] == "1.10"
    assert (value["day"], value["secret"], value["n"]) == ("2027-01-01", True, 3)
    assert front_matter.parse(front_matter.render(value)) == value


pieces = st.lists(st.sampled_from(["---", "...", "\n", "\r\n", "\r", "\ufeff", "\0", "a: b", " "]))


@settings(max_examples=200)
@given(
    pieces.map("".join) | graphs.texts,
    st.dictionaries(graphs.texts, graphs.json_values.filter(lambda v: v is not None), max_size=2),
    st.none() | st.sampled_from([*SAVED.values()]),
)
def test_any_value_reads_back_and_no_body_becomes_front_matter(text, fields, old):
    value = fields | {"text": text}
    assert front_matter.parse(front_matter.decode(front_matter.encode(value, old))[0]) == value


def test_a_write_is_private_and_leaves_the_old_file_if_it_fails(runtime, root, monkeypatch):
    guard, path = govern(runtime, root), root / "ann/a/tea.md"
    guard.put("a/tea.md", {"text": "old"})
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent, root / "ann")]
    assert modes == [0o600, 0o700, 0o700]

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space"):
        guard.put("a/tea.md", {"text": "new"})
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_a_deletion_takes_empty_folders_and_drafts_that_a_crash_left(root, monkeypatch):
    backend, item = MarkdownBackend(root), Item(Ref("a/b/tea.md", "ann"), {"text": "Tea"})
    with monkeypatch.context() as crash:
        for name in ("replace", "unlink"):
            crash.setattr(os, name, lambda *_, **__: None)
        backend.put([item])
    assert len(problems(root)) == 1
    assert backend.delete([item]) == ["free disk blocks"]
    assert not [*root.iterdir()]


def test_a_deletion_takes_no_folder_from_under_a_write(root):
    backend = MarkdownBackend(root)

    def churn(n):
        item = Item(Ref(f"a/b/{n}.md", "ann"), {"text": "Tea"})
        backend.put([item])
        assert backend.get([item.ref]) == [item]
        backend.delete([item])

    with ThreadPoolExecutor(3) as pool:
        assert len([*pool.map(churn, range(150))]) == 150


def test_an_export_of_a_configured_folder_names_what_it_cannot_read(root):
    save(root, "MEMORY.md", f"Mail {EMAIL}")
    save(root, "topics/bad.md", "---\nlabels: [\n---\nprivate")
    tables = 'gateway.use = "allow-all"\nsinks = [{ use = "memory" }]\nstore.use = "memory"\n'
    tables += 'backends.notes = { use = "markdown", path = "memories", tenants = false }'
    with Runtime.from_config(save(root.parent, "phase-memory.toml", tables)) as runtime:
        export = runtime.export_graph("notes")
    assert "Mail [REDACTED:email]" in str(export.data) and "private" not in str(export.data)
    assert "topics/bad.md" in str([*export.diagnostics])


@pytest.mark.parametrize("place", ["..", ".", "ann"])
def test_a_receipt_names_a_git_repository_and_a_link(runtime, root, place):
    (root / "copy").mkdir()
    (root / "copy/tea.md").hardlink_to(save(root, "ann/tea.md", "Tea"))
    (root / place / ".git").mkdir()
    guard = govern(runtime, root)
    (action,) = guard.delete("tea.md").data["actions"]
    runtime.record_review(action, approved=True, actor="dpo", policy_context=ANN)
    (receipt,) = guard.apply_approved()["receipts"]
    assert receipt["kept"] == ["free disk blocks", "git", "linked file"] and not receipt["erased"]
