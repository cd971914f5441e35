"""A result belongs to the data that it names: fingerprints, files that change, and minimal HTTP servers."""

import gzip
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest

import bnscale
from bnscale import InputError
from bnscale.config.data import DataSettings
from bnscale.io.open import open_dataset
from bnscale.workflow import pipeline


@pytest.fixture
def large_files(monkeypatch):
    monkeypatch.setattr("bnscale.io.files.MAX_HASHED_BYTES", 0)


@pytest.fixture
def server():
    """An HTTP server without ranges, which serves its `content` with its `headers` at its `url`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in server.headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.headers = f"http://127.0.0.1:{server.server_port}/data", {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def get_fingerprint(path):
    return open_dataset(DataSettings(path=path), None).fingerprint


def test_permissions_are_not_part_of_a_large_file(large_files, write_file):
    original = get_fingerprint(path := write_file("a,b\n1,2\n3,4\n"))
    path.chmod(0o600)
    assert get_fingerprint(path) == original
    os.utime(write_file("a,b\n1,2\n3,5\n"), (0, 1))
    assert get_fingerprint(path) != original


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_a_changed_url_is_noticed(header, large_files, server):
    fingerprints = set()
    for value in "45":
        server.content = f"a,b\n1,2\n3,{value}\n".encode()
        server.headers = {"Content-Length": "12", header: value if header == "ETag" else "the same second"}
        fingerprints.add(get_fingerprint(server.url))
    assert len(fingerprints) == 2


@pytest.mark.parametrize("has_length", [False, True])
def test_a_server_without_ranges(has_length, server, expression, read_dataset):
    def read_content(content):
        server.content, server.headers = content, {"Content-Length": str(len(content))} if has_length else {}
        return read_dataset(server.url)[0]

    text = expression.to_csv().encode()
    for content in (text, gzip.compress(text)):
        np.testing.assert_array_equal(read_content(content), expression)
    with pytest.raises(InputError, match="range requests"):
        read_content(expression.sample(3000, replace=True).add(np.random.default_rng(0).random((3000, 6))).to_parquet())


@pytest.mark.parametrize(("name", "stage"), [("parquet", "_learn_structure"), ("csv", "_summarize_job")])
def test_a_file_that_changes_stops_the_run(name, stage, expression, tmp_path, client, monkeypatch):
    def learn_from(frame=None):
        if frame is not None:
            getattr(frame, f"to_{name}")(tmp_path / "data")
        return bnscale.learn(tmp_path / "data", out=tmp_path / "out", method={"name": "search"})

    def replace_file_and_run(*arguments, run_stage=getattr(pipeline, stage)):  # noqa: B008
        getattr(expression.rank(), f"to_{name}")(tmp_path / "data")
        return run_stage(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, stage, replace_file_and_run)
        with pytest.raises(InputError, match="changed during the run"):
            learn_from(expression)
    np.testing.assert_allclose(learn_from(expression).nodes["mean"], expression.mean())


def test_a_large_file_matches_the_fingerprint_of_the_first_release(large_files, expression, tmp_path, client):
    expression.to_parquet(path := tmp_path / "data.parquet")
    run = bnscale.learn(path, out=tmp_path / "out", method={"name": "search"}).run
    run["fingerprint"]["data"] = hashlib.sha256(fsspec.filesystem("file").ukey(str(path)).encode()).hexdigest()
    (tmp_path / "out/run.json").write_text(json.dumps(run))
    assert bnscale.learn(path, out=tmp_path / "out", method={"name": "search"}).run["seconds"] == run["seconds"]
