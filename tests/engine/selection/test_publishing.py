"""A folder of shards with its card, and its upload to a stand-in for the Hub."""

import base64
import json
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from markdown_it import MarkdownIt

import scripted
import winnow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    scripted.job(out := tmp_path_factory.mktemp("run"), 20, n=4)
    winnow.correct(out, labels=[{"problem_id": "p0", "index": 0, "correct": True}])
    return out


@pytest.fixture
def load(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return lambda folder: datasets.load_dataset(str(folder), cache_dir=tmp_path / "cache")


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_datasets_loads_the_shards_and_a_later_export_replaces_them(run, load, tmp_path):
    out, odd = tmp_path / "data", "<b>|z"
    done = winnow.export(run, out, shard_size=0.0005, license="mit", reject=odd)
    winnow.export(run, plain := tmp_path / "plain.jsonl")
    assert load(out)["train"].to_list() == list(map(json.loads, plain.read_text().splitlines()))
    assert 1 < len(list(out.glob("data/train-*.parquet"))) < done.rows
    _, header, text = (out / "README.md").read_text().split("---\n", 2)
    page = MarkdownIt().enable("table").render(text)
    assert (
        yaml.safe_load(header)["license"] == "mit" and "<td>[&quot;&lt;b&gt;|z&quot;]</td>" in page
    )
    assert (
        "| the publisher, who overrode the checker |  | 1 |" in text and "| in all | 80 |" in text
    )

    assert "on candidates kept or left out: 1." in text

    (out / "LICENSE").write_text("mine")
    before = files(out)
    with pytest.raises(winnow.WinnowError):
        winnow.export(run, out, filter=lambda row: 1 / 0)
    assert files(out) == before
    done = winnow.export(run, out, format="critic", test_share=0.5)
    splits = load(out)
    assert sum(map(len, splits.values())) == done.rows and set(splits["test"]["split"]) == {"test"}
    assert len(files(out)) == 5


def test_a_folder_of_other_files_is_left_alone(run, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(winnow.WinnowError, match="holds other files"):
        winnow.export(run, tmp_path)
    assert files(tmp_path) == {"README.md": b"mine"}


class Hub(BaseHTTPRequestHandler):
    """The routes that huggingface_hub calls to make a data set and commit small files to it."""

    def do_GET(self):
        files, name = self.server.files, self.path.partition("/resolve/main/")[2]
        if name in files:
            self.send_response(200)
            self.send_header("Content-Length", str(len(files[name])))
            self.send_header("ETag", sha256(files[name]).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            self.wfile.write(files[name] if self.command == "GET" else b"")
            return
        listed = [{"type": "directory", "path": "data", "oid": "0"}]
        for name, data in files.items():
            large = {"oid": sha256(data).hexdigest(), "size": len(data), "pointerSize": 1}
            listed += [{"type": "file", "path": name, "size": len(data), "oid": "0"}]
            listed[-1] |= {"lfs": large} if name.endswith(".parquet") else {}
        self.answer(*([listed] if "/tree/" in self.path else [{"error": "Not found"}, 404]))

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        body, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.headers["Authorization"] != "Bearer hf_ours":
            self.answer({"error": "Invalid token"}, 401)
        elif self.path == "/api/repos/create":
            hub.created.append(json.loads(body))
            self.answer({"url": f"{hub.url}/datasets/me/data"})
        elif "/preupload/" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            self.answer(
                {
                    "files": [
                        {"path": p, "uploadMode": "regular", "shouldIgnore": False} for p in paths
                    ]
                }
            )
        elif self.path == "/api/datasets/me/data/commit/main":
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del hub.files[line["value"]["path"]]
            self.answer({"commitUrl": f"{hub.url}/datasets/me/data/commit/1", "commitOid": "1"})
        else:
            self.answer({})

    def answer(self, value, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := json.dumps(value).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    from huggingface_hub import constants

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url, server.created = f"http://127.0.0.1:{server.server_port}", []
        server.files = {}
        # Downloads take their address from a constant of their own.
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        assert downloads.startswith(server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", "hf_ours")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_flag_uploads_and_only_the_export(run, hub, tmp_path, monkeypatch):
    winnow.export(run, tmp_path)
    assert not hub.created
    written = set(files(tmp_path))
    (tmp_path / "secrets.txt").write_text("mine")
    assert winnow.export(run, tmp_path, push_to_hub="me/data").url == f"{hub.url}/datasets/me/data"
    assert hub.files == {name: data for name, data in files(tmp_path).items() if name in written}
    winnow.export(run, tmp_path, push_to_hub="me/data", public=True)
    assert [one.get("private") or one.get("visibility") == "private" for one in hub.created] == [
        True,
        False,
    ]
    with pytest.raises(winnow.WinnowError, match="empty"):
        winnow.export(run, tmp_path, push_to_hub="me/data", require="nothing has this")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(winnow.WinnowError, match=r"is written, but its upload .*401"):
        winnow.export(run, tmp_path, push_to_hub="me/data")


def test_an_upload_replaces_only_what_an_earlier_one_wrote(run, hub, tmp_path):
    mine = {"data/train-mine.parquet": b"mine", "LICENSE": b"mine"}
    hub.files |= mine
    winnow.export(run, tmp_path / "a", push_to_hub="me/data", shard_size=0.0005)
    winnow.export(run, tmp_path / "b", push_to_hub="me/data")
    assert hub.files == files(tmp_path / "b") | mine
    hub.files["README.md"] += b"Edited on the Hub."
    before = dict(hub.files)
    with pytest.raises(winnow.WinnowError, match=r"its README\.md was changed"):
        winnow.export(run, tmp_path / "b", push_to_hub="me/data", keep=1)
    assert hub.files == before
