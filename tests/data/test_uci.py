import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from ppl_compare.data import uci
from ppl_compare.data.options import TableOptions
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError

CONTENT = b"1 2\n3 4\n"
TINY = uci.Table("tiny", hashlib.sha256(CONTENT).hexdigest(), 2, "x y")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """An empty cache, and a base address on a loopback port that is reserved and does not answer."""
    monkeypatch.setenv("PPL_COMPARE_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(uci.TABLES, "tiny", TINY)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(uci, "BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture
def upstream(offline, shared_data, monkeypatch):
    monkeypatch.setenv("PPL_COMPARE_DATA", str(shared_data / "upstream"))
    return shared_data / "uci"


def fetch_from_server(body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/" + TINY.path else 404)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        return uci.fetch("tiny", f"http://127.0.0.1:{server.server_port}")


def test_table_is_downloaded_once(tmp_path):
    assert fetch_from_server(CONTENT) == CONTENT
    assert list((tmp_path / TINY.path).parent.iterdir()) == [tmp_path / TINY.path]
    assert uci.load("tiny").to_dict("list") == {"x": [1, 3], "y": [2, 4]}
    (tmp_path / TINY.path).write_bytes(b"1 2\n")
    with pytest.raises(UserError, match="wrong checksum"):
        uci.load("tiny")


@pytest.mark.parametrize("body", [CONTENT[:4], CONTENT[::-1]], ids=["cut", "changed"])
def test_bad_download_leaves_nothing(tmp_path, body):
    with pytest.raises(UserError, match="cut short or changed"):
        fetch_from_server(body)
    assert not list(tmp_path.iterdir())


def test_with_no_server_the_message_says_which_file_to_put_where(tmp_path):
    with pytest.raises(UserError) as error:
        uci.fetch("tiny")
    assert f"Save {uci.BASE_URL}/{TINY.path} as {tmp_path / TINY.path}" in str(error.value)


@pytest.mark.parametrize("name", list(uci.TABLES))
def test_values_and_splits_equal_the_published_ones(upstream, name):
    frame = uci.load(name)
    pd.testing.assert_frame_equal(frame, pd.read_csv(upstream / f"{name}.csv", dtype=float), rtol=1e-12)
    assert len(frame) == uci.TABLES[name].rows
    for kind, file in (("standard", f"{name}.splits.csv"), ("gap", f"{name}.gap_splits.csv")):
        if kind == "gap" and name in ("naval", "protein"):
            continue  # none are published
        published = pd.read_csv(upstream / file).groupby("split")["row"]
        assert len(published) == uci.count_splits(name, kind)
        for number, rows in published:
            assert uci.split(name, frame, kind, str(number))[1].tolist() == sorted(rows)


def test_default_is_the_first_standard_split_in_its_published_order(upstream):
    data = load_table("uci:yacht", TableOptions())
    assert data.train.index.tolist() == np.random.RandomState(1).permutation(308)[:277].tolist()
    assert (data.name, data.encoder.target) == ("uci:yacht", "residuary_resistance")
    with pytest.raises(UserError, match="standard:0 to standard:19"):
        load_table("uci:yacht", TableOptions(split="standard:20"))
    with pytest.raises(UserError, match="Did you mean 'yacht'"):
        load_table("uci:yatch", TableOptions())
