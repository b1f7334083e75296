"""Training on a monotone model's prediction log does not lose its constraints in silence."""

from polylogit import train
from tests.model.training.terms.test_monotone import tangled
from tests.support.servers import Server
from tests.support.warning_filters import allows


@allows("dropped_constraint")
def test_a_warning_names_each_constraint_that_is_not_given_again(tmp_path):
    rows = tangled(300).dropna()
    train(rows, "y", alpha=0.1, increasing="up", decreasing="down").save(tmp_path / "model.onnx")
    with Server(tmp_path / "model.onnx", prediction_log=tmp_path / "log") as server:
        server.predict(rows.to_dict("records"))

    def dropped(**options):
        metrics = train(tmp_path / "log", "y", alpha=0.1, **options).metrics
        warnings = zip(metrics["warning_codes"], metrics["warnings"], strict=True)
        return [message for code, message in warnings if code == "dropped_constraint"]

    up, down = dropped()
    assert "--increasing up" in up
    assert "--decreasing down" in down
    assert dropped(increasing="up") == [down]
    assert dropped(increasing="up", drop="down") == []
