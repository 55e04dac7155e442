"""What MODEL can be on the command line, besides an ONNX file."""

import jit
import numpy as np
import pytest
import strop
import torch
from strop._cli.architectures import architecture
from strop._cli.inputs import InputRequest
from strop._cli.main import main
from strop._cli.models import load_model
from support import normal


def test_saved_pytorch_models(strop_json, tmp_path, capfd):
    model = torch.nn.Linear(4, 3)
    torch.export.save(torch.export.export(model, (torch.ones(5, 4),)), tmp_path / "m.pt2")
    jit.save(jit.script(model), tmp_path / "m.pt")
    assert strop_json("run", tmp_path / "m.pt2")["outputs"][0]["shape"] == [5, 3]
    assert strop_json("run", tmp_path / "m.pt", "--input-shape", "input=2x4")["outputs"][0]["shape"] == [2, 3]
    assert main(["run", str(tmp_path / "m.pt")]) != 0
    assert "--input-shape input=" in capfd.readouterr().err


def test_a_model_that_makes_its_own_inputs_takes_calibration_data(strop_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(
        "import torch\ndef make(): return torch.nn.Linear(64, 64).eval(), torch.randn(8, 64)"
    )
    np.save("x.npy", normal(8, 64))
    facts = strop_json("explain", "model.py:make", "--precision", "int8", "--calibration", "x.npy")
    assert facts["precisions"] == {"int8": 1}
    assert main(["explain", "model.py:make", "--input", "x.npy"]) == 1


def test_a_model_from_the_hub(strop_json):
    outputs = strop_json("run", "Xenova/all-MiniLM-L6-v2", "--input-shape", "input_ids=2x9")["outputs"]
    assert outputs[0]["shape"] == [2, 9, 384]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("squeezenet1_1", {"x": [2, 3, 224, 224]}),
        ("timm:test_resnet", {"x": [2, 3, 160, 160]}),
        ("transformers:electra", {"input_ids": [2, 128], "attention_mask": [2, 128]}),
        ("lstm", {"input": [2, 64, 512]}),
    ],
)
def test_a_named_architecture_has_seeded_weights_that_hide_nothing(name, shapes):
    first, second = (load_model(name, InputRequest(batch=2)) for _ in range(2))
    assert first.shapes == shapes
    for a, b in zip(first.source.parameters(), second.source.parameters(), strict=True):
        assert a.equal(b)
        assert a.std() > 0


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("clip", {"input_ids": [1, 77], "attention_mask": [1, 77], "pixel_values": [1, 3, 224, 224]}),
        ("whisper", {"input_features": [1, 80, 3000], "decoder_input_ids": [1, 128]}),
        ("t5", {"input_ids": [1, 128], "attention_mask": [1, 128], "decoder_input_ids": [1, 128]}),
        ("videomae", {"pixel_values": [1, 16, 3, 224, 224]}),
    ],
)
def test_a_transformer_gets_the_inputs_that_it_needs(kind, shapes):
    with torch.device("meta"):
        assert architecture(f"transformers:{kind}")[1] == shapes


@pytest.mark.parametrize(
    "head", ["ForSequenceClassification", "ForQuestionAnswering", "ForMultipleChoice", "Model"]
)
def test_a_checkpoint_is_built_with_its_head_and_its_inputs_names(head, strop_json, tmp_path, monkeypatch):
    import transformers

    monkeypatch.chdir(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = getattr(transformers, f"Bert{head}")(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    model.save_pretrained("checkpoint")
    shape = (2, 3, 9) if "Choice" in head else (2, 9)
    strop_json(
        "build", "checkpoint", "-o", "m.strop", "--input-shape", "input_ids=" + "x".join(map(str, shape))
    )
    ids = torch.randint(50, shape)
    inputs = {"input_ids": ids, "attention_mask": (ids > 9).long(), "token_type_ids": ids % 2}
    expected = model(**inputs)
    torch.testing.assert_close(
        strop.load("m.strop")(**inputs), dict(expected) if "Question" in head else expected[0]
    )


def test_a_timm_model_that_cannot_be_downloaded_gets_random_weights(monkeypatch):
    def refuse(*_):
        raise OSError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.warns(strop.StropWarning, match="offline. Its weights are random"):
        assert load_model("timm/test_resnet.r160_in1k", InputRequest()).shapes == {"x": [1, 3, 160, 160]}
