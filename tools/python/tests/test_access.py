import subprocess

import pytest

import tamis

SECRET = "only-for-this-test-0123456789"


@pytest.fixture
def guarded(start_router, tmp_path):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text(f'[[token]]\nname = "reader"\nsecret = "{SECRET}"\nsubscribe = ["*"]\n')
    return start_router("--tokens", tokens)


def test_a_wrong_token_is_denied(guarded):
    with pytest.raises(tamis.ConnectError) as refusal:
        tamis.connect(guarded.address, token="wrong")
    assert refusal.value.code == "denied"


def test_a_token_from_a_file_has_only_its_rights(guarded, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(SECRET + "\n")
    monkeypatch.setenv("TAMIS_TOKEN_FILE", str(tmp_path / "token"))
    with tamis.connect(guarded.address) as client:
        assert client.subscribe("tick").waiting
        with pytest.raises(tamis.RefusedError) as refusal:
            client.publish("tick", {"n": 1})
    assert refusal.value.code == "denied"


def test_a_token_file_is_read_for_each_connection(guarded, tmp_path):
    file = tmp_path / "token"
    with pytest.raises(FileNotFoundError):
        tamis.connect(guarded.address, token_file=file)
    file.write_text(SECRET)
    with tamis.connect(guarded.address, token_file=file) as client:
        file.write_text("wrong")
        with pytest.raises(tamis.ConnectError) as refusal:
            client.subscribe("tick")
    assert refusal.value.code == "denied"


def test_events_cross_tls(start_router, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    request += " -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    with tamis.connect(start_router("--tls-cert", cert, "--tls-key", key).address, tls_ca=cert) as client:
        events = client.subscribe("blob")
        blobs = [{"data": bytes([n]) * 100_000} for n in range(100)]
        client.publish_many("blob", blobs)
        assert [next(events) for _ in blobs] == blobs
