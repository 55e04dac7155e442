"""Names in a model, and those of files, are any bytes."""

import os
import re

import numpy as np
import pytest
import strop
from onnx import helper
from strop._cli.main import main
from support import normal, onnx_model

ESCAPES = b"\x1b[2J\xc2\x9b\r\x07\x7f"
NASTY = ESCAPES + b"\xff"
STAND_IN = "Q" * len(NASTY)


def serialized(text, **initializers):
    """Each @ stands for bytes that Protobuf's writers refuse."""
    model = onnx_model(
        text.replace("@", STAND_IN), **{name + STAND_IN: x for name, x in initializers.items()}
    )
    for number, node in enumerate(model.graph.node):
        node.name = f"{STAND_IN}{number}"
    model.producer_name = model.doc_string = model.graph.name = STAND_IN
    helper.set_model_props(model, {STAND_IN: STAND_IN})
    return model.SerializeToString().replace(STAND_IN.encode(), NASTY)


def dynamic_model():
    return serialized(
        """(float[n@, 24] x@, int64[k@] i@) => (float[k@, 8] y@, int64[2, m@] z@) {
            h@ = MatMul(x@, w@) y@ = Gather(h@, i@) z@ = NonZero(y@) }""",
        w=normal(24, 8),
    )


def assert_harmless(text):
    assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", text)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / os.fsdecode(NASTY + b".onnx")
    path.write_bytes(dynamic_model())
    return path


def test_a_session_takes_the_names_that_it_gives(path):
    session = strop.onnx.InferenceSession(path)
    x, i = session.get_inputs()
    shown = ESCAPES.decode() + "\\xff"
    assert (x.name, x.shape) == ("x" + shown, ["n" + shown, 24])
    assert session.get_modelmeta().custom_metadata_map == {shown: shown}
    feeds = {x.name: normal(3, 24), i.name: np.array([2])}
    [y] = session.run([session.get_outputs()[0].name], feeds)
    np.testing.assert_allclose(y, normal(3, 24)[2:] @ normal(24, 8), atol=1e-5)
    fixed = strop.compile(path, shapes={x.name: (3, 24)})
    np.testing.assert_allclose(fixed(**feeds)[0], y, atol=1e-5)


def test_names_that_differ_only_in_bad_bytes_stay_apart():
    model = onnx_model("(float[2] xAAA, float[2] xBBB) => (float[2] y) { y = Sub(xAAA, xBBB) }")
    data = model.SerializeToString().replace(b"AAA", b"__\xfe").replace(b"BBB", b"__\xff")
    session = strop.onnx.InferenceSession(data)
    first, second = (each.name for each in session.get_inputs())
    assert session.run(None, {first: [5, 5], second: [1, 2]})[0].tolist() == [4, 3]


def test_reports_and_errors_have_no_escape_codes(path):
    fast, x, i = strop.compile(path), normal(3, 24), np.array([2])
    fast.save(path.with_suffix(".strop"))
    loaded = strop.load(path.with_suffix(".strop"))
    sources = [fast.source(level) for level in ("graph", "kernels", "llvm")]
    for text in (fast.explain(), loaded.explain(), fast.profile(x, i), str(strop.tasks(path)), *sources):
        assert_harmless(text)
    for attempt in (
        lambda: fast(x),
        lambda: fast(x, i + 1),
        lambda: fast(x[:, :5], i),
        lambda: loaded(x.astype(np.float64), i),
        lambda: strop.onnx.InferenceSession(path).run(["absent"], {}),
        lambda: strop.compile(serialized("(float[2] x) => (float[2] y) { y = Op@(x) }")),
        lambda: strop.compile(
            serialized('(float[2] x, int64[2] p) => (float[2] y) { y = Pad<mode="@">(x, p) }')
        ),
        lambda: strop.compile(path / "absent.onnx"),
        lambda: fast.save(path / "absent.strop"),
    ):
        with pytest.raises(strop.Error, match=r"\\x1b\[2J") as raised:
            attempt()
        assert_harmless(str(raised.value))


def test_no_command_prints_escape_codes(path, capfd):
    built, records, specs = (path.with_suffix(suffix) for suffix in (".strop", ".jsonl", ".json"))
    for status, *words in (
        (0, "run", path),
        (0, "explain", path),
        (0, "tune", path, "--list"),
        (0, "build", path, "-o", built),
        (0, "explain", built),
        (0, "db", "export", "-o", records),
        (1, "db", "import", path),
        (1, "run", path, "--input-shape", "absent=1"),
    ):
        assert main([str(word) for word in words]) == status
        assert_harmless("".join(capfd.readouterr()))
    with pytest.raises(SystemExit):
        main(["run", str(path), "--input-shape", str(specs)])
    assert_harmless(capfd.readouterr().err)


def test_a_warning_has_no_escape_codes(path, monkeypatch):
    monkeypatch.setenv("STROP_CACHE_DIR", str(path))  # which is no folder
    with pytest.warns(strop.StropWarning, match=r"\\x1b\[2J") as warned:
        strop.compile(path)
    assert_harmless("".join(str(each.message) for each in warned))


def test_external_data_may_have_any_name(tmp_path):
    model = onnx_model("(float[24, 8] x) => (float[24, 8] y) { y = Add(x, w) }", w=normal(24, 8))
    [weight] = model.graph.initializer
    (tmp_path / os.fsdecode(NASTY)).write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value=STAND_IN)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(STAND_IN.encode(), NASTY))
    np.testing.assert_array_equal(strop.compile(tmp_path / "m.onnx")(normal(24, 8)), 2 * normal(24, 8))
