"""hf:// against a stand-in for the Hub on loopback."""

import hashlib
import http.server
import json
import os
import re
import threading
import urllib.parse

import pytest

import vocoder_tpu
from tests.convert.test_families import UPSTREAM
from vocoder_tpu.base.errors import Refusal, Unavailable
from vocoder_tpu.cli.main import run
from vocoder_tpu.convert.commands import export
from vocoder_tpu.convert.opening import open_model


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions, self.downloaded, self.failing = {}, [], False

    def upload(self, folder, revision="main", under="", more=()):
        """To org/voice."""
        files = {under + file.name: file.read_bytes() for file in folder.iterdir()}
        files |= dict.fromkeys([".gitattributes", *more], b"other")
        commit = digest(repr(files).encode())
        self.revisions[revision] = self.revisions[commit] = commit, files
        return commit


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.unquote(self.path.split("?")[0]).removeprefix("/api/models")
        if self.server.failing:
            return self.answer(403)
        if not (asked := re.fullmatch(r"/org/voice/(\w+)/([^/]+)/?(.*)", path)):
            return self.answer(404, X_Error_Code="RepoNotFound")
        verb, revision, name = asked.groups()
        if revision not in self.server.revisions:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        commit, files = self.server.revisions[revision]
        if verb == "resolve":
            self.server.downloaded += [name] * (self.command == "GET")
            return self.answer(200, files[name], ETag=digest(files[name]), X_Repo_Commit=commit)
        tree = [
            {"type": "file", "path": k, "size": len(v), "oid": digest(v)} for k, v in files.items()
        ]
        reply = tree if verb == "tree" else {"id": "org/voice", "sha": commit}
        self.answer(200, json.dumps(reply).encode())

    do_HEAD = do_GET

    def answer(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", f"127.0.0.1,{os.environ.get('NO_PROXY', '')}")
        yield server
        server.shutdown()


def test_an_uploaded_export_loads_by_name_and_again_while_the_hub_is_away(hub, tmp_path):
    export(UPSTREAM / "coqui", "safetensors", tmp_path / "voice")
    hub.upload(tmp_path / "voice", more=["critics.safetensors", "voice.onnx"])
    spec = vocoder_tpu.load("hf://org/voice").mel_spec
    assert spec == vocoder_tpu.load(tmp_path / "voice").mel_spec
    assert sorted(hub.downloaded) == [".gitattributes", "model.safetensors", "vocoder.json"]
    hub.failing = True
    assert vocoder_tpu.load("hf://org/voice").mel_spec == spec


def test_a_revision_is_a_branch_or_a_commit(hub, tmp_path):
    hub.upload(UPSTREAM / "parallel_wavegan", more=["discriminator.pkl"])
    commit = hub.upload(UPSTREAM / "hifigan_tpu", "old")
    for revision, rate in ("", 24000), ("@old", 22050), (f"@{commit}", 22050):
        assert run(["import", f"hf://org/voice{revision}", f"--output={tmp_path}/model"]) == 0
        written = json.loads((tmp_path / "model/vocoder.json").read_text())
        assert written["mel"]["sample_rate"] == rate
        assert written["origin"]["model"] == f"hf://org/voice{revision}"
    assert "discriminator.pkl" not in hub.downloaded


@pytest.mark.parametrize("path", ["vocoder", "vocoder/", "vocoder/model.safetensors"])
def test_a_path_picks_a_folder_or_a_file(path, hub):
    others = ["unet/model.safetensors", "vocoder/pytorch_model.bin"]
    hub.upload(UPSTREAM / "audioldm", under="vocoder/", more=others)
    assert open_model(f"hf://org/voice/{path}")[0]["mel"]["bands"] == 64
    assert not set(others) & set(hub.downloaded)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf://voice", "not of the form"),
        ("hf://datasets/org/voice", "is a dataset"),
        ("hf://org/absent", "hf auth login"),
        ("hf://org/voice@absent", "revision"),
        ("hf://org/voice/absent", "no file or folder"),
        ("hf://org/voice", "no checkpoint"),
    ],
)
def test_a_wrong_name_is_refused(name, cause, hub):
    hub.upload(UPSTREAM / "audioldm", under="vocoder/")
    with pytest.raises(Refusal, match=cause):
        open_model(name)


def test_a_failing_hub_is_worth_another_try(hub):
    hub.failing = True
    with pytest.raises(Unavailable, match="403"):
        open_model("hf://org/voice")
