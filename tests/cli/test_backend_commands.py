"""The commands on a configured backend, which here is a folder of Markdown."""

import pytest

from phase_memory import Runtime
from phase_memory.cli import main
from phase_memory.config.workspace import create_workspace


@pytest.fixture
def folder(tmp_path, monkeypatch):
    create_workspace(tmp_path, "*")
    with (tmp_path / "phase-memory.toml").open("a") as config:
        config.write('\n[backends.notes]\nuse = "markdown"\npath = "notes"\n')
    (own := tmp_path / "notes" / "ann").mkdir(parents=True)
    for name in ("tea", "pay", "plan"):
        (own / f"{name}.md").write_text(f"About {name}\n")
    monkeypatch.chdir(tmp_path)
    return own


@pytest.fixture
def command(folder, capfd):
    def run(*arguments, scope=("--graph", "notes", "--tenant", "ann")):
        with pytest.raises(SystemExit) as exit:
            main([*arguments, *scope])
        return exit.value.code, "".join(capfd.readouterr())

    return run


def test_labels_are_added_at_once_and_removed_after_a_review(command, folder):
    status, said = command("label", "--matching", "p*", "--add", "restricted")
    assert status == 0 and "label pay.md in notes" in said
    assert "About p" not in command("compile")[1]
    assert "already" in command("label", "pay.md", "--add", "restricted")[1]
    assert "Pending" in command("label", "pay.md", "--remove", "restricted")[1]
    assert "label pay.md" in command("review", "list")[1]
    assert command("review", "approve", "--all", "--apply", "--actor", "dana")[0] == 0
    assert "About pay" in command("compile")[1]
    assert (folder / "plan.md").read_text() == "About plan\n"


def test_a_stale_deletion_holds_up_no_other(command, folder):
    for name in ("tea.md", "pay.md"):
        command("forget", name)
    (folder / "tea.md").write_text("Changed\n")
    status, said = command("review", "approve", "--all", "--apply", "--actor", "dana")
    assert status == 3 and "reject it" in said
    assert sorted(each.name for each in folder.iterdir()) == ["plan.md", "tea.md"]
    assert "delete, copies left" in command("events", "pay.md")[1]


def test_doctor_checks_every_tenants_items(command, folder):
    assert "3 records checked" in command("doctor", scope=())[1]
    (folder / "tea.md").write_text("---\nlabels: [open\n---\nAbout tea\n")
    status, said = command("doctor", scope=())
    assert status == 1 and "tea.md" in said


def test_a_scan_reads_the_comments_in_front_matter(folder):
    (folder / "tea.md").write_text("---\ntitle: Tea  # ask ann@example.com\n---\nAbout tea\n")
    with Runtime.from_config("phase-memory.toml") as runtime:
        assert runtime.scan("notes").data["personal"] == {"email": 1}
