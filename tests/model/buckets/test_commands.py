"""The commands with every file in MinIO, alone and on Dask."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from distributed import Client

from polylogit import Model, PolylogitError, train
from polylogit.buckets.reading import ObjectVersion
from tests.model.data.formats.test_prediction_log import line
from tests.support.buckets import KEY, SECRET
from tests.support.clusters import local_cluster
from tests.support.servers import Server
from tests.support.text_encoders import queries, write_encoder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(3000, 3)).round(4), columns=list("abc"))
    rows["shop"] = random.choice(["north", "south"], len(rows))
    return rows.assign(y=np.where(rows["a"] + random.logistic(size=len(rows)) > 0, "yes", "no"))


def test_every_command_gives_what_it_gives_on_disk(bucket, command, frame, tmp_path):
    frame.drop(columns="y").to_csv(tmp_path / "rows.csv.gz", index=False)
    frame[["y"]].to_csv(tmp_path / "labels.csv", index=False)
    frame.to_parquet(tmp_path / "test.parquet")
    url = bucket.upload(tmp_path, "work")
    lines = [
        "train @/rows.csv.gz --labels @/labels.csv --terms linear --out @/m.onnx",
        "train @/test.* --label y --test @/test.parquet --terms linear --out @/n.onnx --report @/n.html",
        "decide @/n.onnx --threshold 0.3 --out @/d.onnx",
        "export @/n.onnx --out @/e.onnx",
        "inspect @/m.onnx --out @/weights.csv",
        "predict @/d.onnx @/test.parquet --out @/p.parquet",
        "predict @/d.onnx @/test.parquet --out @/p.csv.gz",
        "evaluate @/n.onnx @/test.parquet --baseline @/n.onnx --report @/e.html --json",
    ]
    for each in lines:
        local, remote = (command(*each.replace("@", str(root)).split()) for root in (tmp_path, url))
        assert (local.returncode, remote.returncode) == (0, 0), remote.stderr
        assert remote.stdout.replace(url, str(tmp_path)) == local.stdout
    for name in ("m.onnx", "n.onnx", "d.onnx", "e.onnx", "weights.csv", "p.parquet", "n.html", "e.html"):
        assert bucket.get(f"work/{name}") == (tmp_path / name).read_bytes(), name
    assert gzip.decompress(bucket.get("work/p.csv.gz")) == gzip.decompress(
        (tmp_path / "p.csv.gz").read_bytes()
    )

    for each, message in [
        ("predict @/n.onnx @/rows.csv.gz --out @/rows.csv.gz", "it is also an input"),
        ("predict @/n.onnx @/rows.csv.gz --out @/copy.csv.gz", "the input's own columns"),
        ("train @/test.parquet --label y --out @/x --report @//x", "--report and --out are both"),
    ]:
        bucket.upload(tmp_path / "rows.csv.gz", "work/copy.csv.gz")
        done = command(*each.replace("@", url).split())
        assert done.returncode == 1
        assert message in done.stderr


def test_a_load_test_replays_rows_from_a_bucket_and_reports_there(bucket, command, frame, tmp_path):
    bucket.put("rows", frame.to_parquet())
    train("s3://models/rows", "y", terms="linear").save(tmp_path / "m.onnx")
    with Server(tmp_path / "m.onnx") as server:
        options = "--rate 20 --duration 1 --connections 2 --json --data s3://models/rows"
        done = command("loadtest", server.url, *options.split(), "--report", "s3://models/load.html")
    assert json.loads(done.stdout)["errors"] == 0
    assert bucket.get("load.html").lower().startswith(b"<!doctype html")


def test_an_encoder_in_a_bucket(bucket, tmp_path):
    folder = write_encoder(tmp_path / "tiny")
    local, remote = (
        train(queries(300), "topic", encoder=each) for each in (folder, bucket.upload(folder, "tiny"))
    )
    assert remote.predictor.digest == local.predictor.digest
    with pytest.raises(PolylogitError, match=r"no prefix that holds model.onnx"):
        train(queries(300), "topic", encoder="s3://models/none")


def test_two_workers_read_the_rows_and_the_client_does_not(bucket, frame, tmp_path, monkeypatch):
    for name in ("parquet", "jsonl", "log"):
        (tmp_path / name).mkdir()
    for at in range(40):
        part = frame[at::40]
        part.to_parquet(tmp_path / f"parquet/{at}", index=False)
        part.to_json(tmp_path / f"jsonl/{at}", orient="records", lines=True)
        # Not compressed, or they would all share the first chunk.
        (tmp_path / f"log/{at}").write_text(line(part.to_dict("records")))
    url = bucket.upload(tmp_path, "t")
    fetched = set()
    fetch = ObjectVersion.fetch
    monkeypatch.setattr(ObjectVersion, "fetch", lambda self, span: fetched.add(self.key) or fetch(self, span))
    monkeypatch.setattr("polylogit.buckets.paths.CONCURRENT_REQUESTS", 2)

    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        for name in ("parquet", "jsonl", "log"):
            spread = train(f"{url}/{name}", "y", terms="linear", scheduler=client.scheduler.address)
            held = train(tmp_path / name, "y", terms="linear")
            assert spread.metrics["objective"] == pytest.approx(held.metrics["objective"], rel=1e-6)
            assert spread.predictor.metadata.provenance["data"] == held.predictor.metadata.provenance["data"]
            # The first chunk tells the label's type, and two more objects are read ahead.
            assert len([key for key in fetched if key.startswith(f"t/{name}/")]) <= 3
        spread.save("s3://models/m.onnx")
        assert not any(each.encode() in bucket.get("m.onnx") for each in (KEY, SECRET, "s3://"))
        assert Model.load("s3://models/m.onnx").classes == held.classes

        client.run(lambda: __import__("os").environ.update(AWS_SECRET_ACCESS_KEY="wrong"))
        bucket.put("fresh", frame.to_parquet())
        with pytest.raises(PolylogitError, match=r"On a Dask worker: .*SignatureDoesNotMatch"):
            train("s3://models/fresh", "y", scheduler=client.scheduler.address)
