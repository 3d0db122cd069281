import json
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import transformers
from safetensors.torch import load_file, save_file

from winnow.config.models import Precision
from winnow.errors import InputError
from winnow.model.checkpoint import identity, locate, weight_bytes


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "copy")


def test_the_fingerprint_follows_the_contents_and_not_the_place(tiny_model, folder):
    seen = [identity(tiny_model())["fingerprint"]]
    assert identity(folder)["fingerprint"] == seen[0]
    weights = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    tensors["model.layers.1.self_attn.v_proj.weight"] += 1e-3
    save_file(tensors, weights, {"format": "pt"})
    seen.append(identity(folder)["fingerprint"])
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    seen.append(identity(folder)["fingerprint"])
    assert len(set(seen)) == 3


def test_sizes(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    total, layers = model.num_parameters(), sum(p.numel() for p in model.model.layers.parameters())
    assert identity(folder)["parameters"] == total
    assert weight_bytes(folder, Precision()) == 2 * total
    assert weight_bytes(folder, Precision(dtype="float32")) == 4 * total
    assert weight_bytes(folder, Precision(quantization="fp8")) == 2 * total - layers


def test_a_cached_model_needs_no_network(smollm, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert locate("HuggingFaceTB/SmolLM2-135M-Instruct") == Path(smollm)


def test_a_model_that_cannot_be_downloaded(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="is not a folder, and cannot be downloaded"):
        locate("nobody/nothing")


def test_the_shards_that_the_index_names_are_downloaded(tiny_model, tmp_path, monkeypatch):
    hub = shutil.copytree(tiny_model(), tmp_path / "hub")
    for name in ("outside.safetensors", "layers-0.safetensors", "consolidated.safetensors"):
        shutil.copy(hub / "model.safetensors", hub / name)
    (hub / "model.safetensors").unlink()
    (hub / "own.py").touch()
    shards = {"a": "outside.safetensors", "b": "layers-0.safetensors"}
    (hub / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))

    def names(folder):
        return {path.name for path in folder.iterdir()}

    def download(repo, revision, **patterns):
        (tmp_path / "cache").mkdir(exist_ok=True)
        for name in huggingface_hub.utils.filter_repo_objects(names(hub), **patterns):
            shutil.copy(hub / name, tmp_path / "cache")
        return tmp_path / "cache"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    left_out = names(hub) - names(locate("maker/sharded"))
    assert left_out == {"consolidated.safetensors", "own.py"}
    assert (locate("maker/sharded", with_code=True) / "own.py").exists()


def test_a_revision_is_pinned(tiny_model, tmp_path, monkeypatch):
    repo = tmp_path / "models--maker--model"
    (repo / "refs").mkdir(parents=True)
    for ref, commit in {"main": "a" * 40, "v1": "b" * 40}.items():
        shutil.copytree(tiny_model(), repo / "snapshots" / commit)
        (repo / "refs" / ref).write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    found = [locate(f"maker/model{pin}").name[0] for pin in ("", "@v1", "@" + "b" * 40)]
    assert found == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (401, "GatedRepo", "is gated: accept its terms"),
        (401, "RepoNotFound", "check the spelling"),
        (404, "RevisionNotFound", "no branch, tag or commit 'v9'"),
    ],
)
def test_the_hubs_refusals_are_told_apart(tmp_path, monkeypatch, status, code, words):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            assert "v9" in self.path
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        local = {"endpoint": f"http://127.0.0.1:{hub.server_port}", "cache_dir": tmp_path}
        download = partial(huggingface_hub.snapshot_download, token=False, **local)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        with pytest.raises(InputError, match=words):
            locate("maker/model@v9")
        hub.shutdown()


@pytest.mark.parametrize("name", ["", "./missing", "/missing", "runs/critic/final", __file__])
def test_a_missing_folder(name):
    with pytest.raises(InputError, match="no such folder"):
        locate(name)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": None}, "config.json: No such file"),
        ({"config.json": b"{"}, "config.json: not JSON"),
        ({"config.json": None, "adapter_config.json": b"{}"}, "only an adapter"),
        ({"model.safetensors": None}, "no weights"),
        ({"model.safetensors": b"version https://git-lfs"}, "damaged or incomplete"),
        ({"model.safetensors": slice(-1)}, "damaged or incomplete"),
        (
            {
                "model.safetensors": None,
                "model.safetensors.index.json": b'{"weight_map": {"a": "b"}}',
            },
            "the shard b is missing",
        ),
    ],
)
def test_a_broken_folder(folder, files, message):
    for name, content in files.items():
        path = folder / name
        if content is None:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[content] if isinstance(content, slice) else content)
    with pytest.raises(InputError, match=message):
        identity(folder)
