import pytest

from polylogit import PolylogitError
from polylogit_service import Settings


def test_arguments_win_over_variables_which_win_over_defaults(monkeypatch):
    for name, value in {"PATH": "models", "PORT": "9000", "MAX_BODY": "2MiB", "API_KEY": "a,b"}.items():
        monkeypatch.setenv(f"POLYLOGIT_{name}", value)
    settings = Settings.load(port="9001")
    assert (settings.path.name, settings.port, settings.max_body) == ("models", 9001, 2 << 20)
    assert (settings.api_key, settings.host) == (("a", "b"), "127.0.0.1")
    assert settings.keep_alive > 75


def test_the_port_that_kubernetes_injects_is_ignored(monkeypatch):
    monkeypatch.setenv("POLYLOGIT_PORT", "tcp://10.0.0.7:80")
    assert Settings.load(path="models").port == 8080


def test_keys_are_never_shown():
    assert "sesame" not in repr(Settings(path="models", api_key="sesame"))
    with pytest.raises(PolylogitError, match="--api-key") as error:
        Settings.load(path="models", api_key="sesame,")
    assert "sesame" not in str(error.value)
