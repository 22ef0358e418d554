from manual import follow
from phase_memory.server import read_settings


def test_the_guide_leads_to_a_server_and_to_valid_credentials(tmp_path, monkeypatch):
    follow("docs/guides/service.md", tmp_path)
    monkeypatch.setenv("SUPPORT_TOKEN", "x" * 16)
    settings = read_settings(tmp_path / "phase-memory.toml")
    assert settings.clients and settings.oidc and settings.proxy
