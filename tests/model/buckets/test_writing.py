"""An object is written whole or not at all, and every failure names its cause."""

import subprocess
import sys
import time

import pytest

from polylogit import Model, PolylogitError, SoftmaxRegression, train
from polylogit.buckets import cause, writing
from polylogit.report.page import write_page
from polylogit.system.files import MODEL_FILE, check_writable, replacing
from tests.support import models
from tests.support.buckets import KEY
from tests.support.servers import reserved_port

ROWS = b"x,y\n" + b"1,a\n2,b\n" * 20
PART = b"x" * (5 << 20)  # the least that S3 takes


@pytest.fixture
def model(tmp_path):
    return Model.load(models.numeric().save(tmp_path / "model.onnx"))


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(writing, "PART_BYTES", len(PART))


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_model_is_saved_and_loaded_with_each_provider(mock, model, scheme):
    url = f"{scheme}://models/a/1/model.onnx"
    check_writable(url, kind=MODEL_FILE)
    assert not mock.objects and not mock.uploads
    model.save(url)
    assert mock.objects == {"a/1/model.onnx": model.predictor.content}
    assert Model.load(url).predictor.digest == model.predictor.digest


def test_the_librarys_writers(bucket, model, tmp_path):
    estimator = SoftmaxRegression(alpha=0.1).fit([[0.0], [1.0]] * 10, ["a", "b"] * 10)
    for at, write in enumerate([model.export, estimator.to_onnx, lambda path: write_page(path, "<html>é")]):
        write(tmp_path / str(at))
        write(f"s3://models/{at}")
        assert bucket.get(str(at)) == (tmp_path / str(at)).read_bytes()


def test_a_large_object_is_uploaded_as_it_is_written_and_appears_whole(bucket, small_parts):
    bucket.put("out", b"old")
    with replacing("s3://models/out") as draft, draft.open("wb") as stream:
        stream.write(PART * 2 + b"end")
        assert (bucket.unfinished_uploads(), bucket.get("out")) == (1, b"old")
    assert (bucket.unfinished_uploads(), bucket.get("out")) == (0, PART * 2 + b"end")


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("parts", [0, 2])
def test_a_failure_leaves_the_old_object_and_no_parts(bucket, small_parts, failure, parts):
    bucket.put("out", b"old")
    with pytest.raises(failure), replacing("s3://models/out") as draft:
        draft.write_bytes(PART * parts + b"new")
        raise failure
    assert (bucket.unfinished_uploads(), bucket.get("out")) == (0, b"old")


@pytest.mark.parametrize("refused", ["first part", "last part", "completion"])
def test_so_does_a_failure_of_the_store(mock, monkeypatch, refused):
    monkeypatch.setattr(writing, "PART_BYTES", 1000)
    mock.objects["out"] = b"old"

    def refuse(method, key, query):
        number = {"first part": ["1"], "last part": ["9"], "completion": None}[refused]
        if method in ("PUT", "POST") and "uploadId" in query and query.get("partNumber") == number:
            return 400, b"<Error><Code>QuotaExceeded</Code><Message>Full</Message></Error>"
        return None

    mock.before = refuse
    with pytest.raises(PolylogitError, match="QuotaExceeded: Full"), replacing("s3://models/out") as draft:
        draft.write_bytes(b"x" * 8500)
    assert (mock.objects, mock.uploads) == ({"out": b"old"}, {})


def test_an_upload_may_take_longer_than_a_store_may_be_silent(mock, monkeypatch):
    check_writable("s3://models/out")
    monkeypatch.setattr("polylogit.buckets.SILENCE_SECONDS", 0.01)
    monkeypatch.setattr("polylogit.buckets.OUTAGE_SECONDS", 0)

    def delay_uploads(method, key, query):
        if method == "PUT":
            time.sleep(0.1)  # ten times the silence that is allowed

    mock.before = delay_uploads
    with replacing("s3://models/out") as draft:
        draft.write_bytes(b"new")
    assert (mock.objects, mock.requests.count(("PUT", "out"))) == ({"out": b"new"}, 1)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://models/t/a.csv", "it is also an input"),
        ("s3://models/t/b.txt", "is not an ONNX model"),
        ("s3://models/t", "it is a folder"),
        ("s3://models/new/", "it is a folder"),
        ("s3://models", "it is a folder"),
        ("s3://absent/m.onnx", "there is no such bucket"),
    ],
)
def test_a_destination_is_checked(bucket, url, message):
    bucket.put("t/a.csv", ROWS)
    bucket.put("t/b.txt", ROWS)
    with pytest.raises(PolylogitError, match=message) as refusal:
        check_writable(url, inputs=["s3://models/t/*.csv", "local.csv"], kind=MODEL_FILE)
    assert refusal.value.code == "cannot_write"


def test_a_check_changes_nothing(bucket, model):
    model.save("s3://models/old.onnx")
    for name in ("old", "new"):
        check_writable(f"s3://models/{name}.onnx", kind=MODEL_FILE)
    assert [each["path"] for each in bucket.objects.list().collect()] == ["old.onnx"]
    assert (bucket.get("old.onnx"), bucket.unfinished_uploads()) == (model.predictor.content, 0)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_keys_that_may_only_read_are_refused_before_training(mock, scheme):
    mock.objects["rows"] = ROWS
    mock.before = lambda method, *_: None if method in ("GET", "HEAD") else (403, b"")
    stages = []
    with pytest.raises(PolylogitError, match=r"cannot write .*403 Forbidden\. Check the keys"):
        train(f"{scheme}://models/rows", "y", report=f"{scheme}://models/r.html", progress=stages.append)
    assert stages == ["reading"]


USES = {
    "data": lambda url, _: train(url, "y"),
    "load": lambda url, _: Model.load(url),
    "save": lambda url, model: model.save(url),
    "check": lambda url, _: check_writable(url),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_each_mistake_is_named(bucket, model, monkeypatch, use):
    def refusal(url):
        with pytest.raises(PolylogitError) as raised:
            use(url, model)
        return str(raised.value)

    assert "there is no such bucket" in refusal("s3://absent/a")
    signed = [f"{bucket.endpoint}/models/a?signature=hidden", "s3://models/a?sv=1&sig=hidden"]
    for url in (*signed, "s3://models?hidden", "s3://key:hidden@models/a", "s3:///a"):
        assert "URL" in refusal(url)
        assert "hidden" not in refusal(url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "SignatureDoesNotMatch" in refusal("s3://models/a")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{reserved_port()}")
    assert "the store does not answer" in refusal("s3://models/a")
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert "pip install 'polylogit[storage]'" in refusal("s3://another/a")


def test_a_missing_object(bucket):
    with pytest.raises(PolylogitError, match="No object found at s3://models/a") as refusal:
        train("s3://models/a", "y")
    assert refusal.value.code == "no_such_file"
    with pytest.raises(PolylogitError, match="cannot read the model s3://models/a: there is no such object"):
        Model.load("s3://models/a")


def test_no_error_quotes_a_key_or_a_token(mock, monkeypatch):
    echo = f"<Error><Code>Bad</Code><Message>No</Message><AWSAccessKeyId>{KEY}</AWSAccessKeyId></Error>"
    assert cause(Exception(f"GET http://127.0.0.1/a?sig=hidden in 1ms: {echo}")) == (
        "GET http://127.0.0.1/a in 1ms: Bad: No"
    )
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hidden")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://127.0.0.1:{reserved_port()}")
    with pytest.raises(PolylogitError, match="the store does not answer") as refusal:
        Model.load("az://models/a")
    assert "hidden" not in str(refusal.value)


@pytest.mark.slow
def test_a_local_run_does_not_import_obstore(write, tmp_path):
    program = (
        "import sys, polylogit; polylogit.train(sys.argv[1], 'y', terms='linear').save(sys.argv[2]);"
        "polylogit.Model.load(sys.argv[2]).evaluate(sys.argv[1]); sys.exit('obstore' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, write(ROWS.decode()), tmp_path / "m.onnx"], check=True)
