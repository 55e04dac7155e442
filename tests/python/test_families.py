"""Whole families of real models run with no fallback."""

import pytest
import strop
import torch
import torchvision
import transformers
from support import counting, relative_error, soak_but, strictly

pytestmark = pytest.mark.usefixtures("inference")

# The smallest of each family. CI takes those that are quick, and unlike each other.
QUICK = ["convnext_tiny", "mobilenet_v3_small", "shufflenet_v2_x0_5", "squeezenet1_1", "swin_t"]
OTHERS = [
    "alexnet", "googlenet", "regnet_y_400mf", "vit_b_32",
    "densenet121", "efficientnet_b0", "efficientnet_v2_s", "inception_v3", "maxvit_t", "mnasnet0_5",
    "mobilenet_v2", "resnet18", "resnext50_32x4d", "swin_v2_t", "vgg11_bn", "wide_resnet50_2",
]  # fmt: skip


def test_no_family_is_left_out():
    def family(name):
        return torchvision.models.get_model_builder(name).__module__

    assert set(map(family, QUICK + OTHERS)) == set(
        map(family, torchvision.models.list_models(torchvision.models))
    )


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize("name", soak_but(QUICK, QUICK + OTHERS))
def test_torchvision(name):
    quick = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    model = torchvision.models.get_model(name, **quick)
    images = torch.randn(3, 3, *[299 if name == "inception_v3" else 224] * 2)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # or the activations vanish, and hide wrong results
        if isinstance(module, torch.nn.Linear) and not module.weight.any():
            module.reset_parameters()
    model(images)
    model.eval()
    assert relative_error(strictly(model)(images[:1]), model(images[:1])) < 2e-4


def text(length=12, batch=2):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(5, 20000, (batch, length)), "attention_mask": mask}


HUB = {
    "google-bert/bert-base-uncased": text,
    "openai-community/gpt2": text,
    "google-t5/t5-small": lambda: text(40) | {"decoder_input_ids": text(5)["input_ids"]},
    "google/vit-base-patch16-224": lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
    "openai/whisper-tiny": lambda: {
        "input_features": torch.randn(1, 80, 3000),
        "decoder_input_ids": text(4, 1)["input_ids"],
    },
    "facebook/wav2vec2-base-960h": lambda: {"input_values": torch.randn(1, 16000)},
}


@pytest.mark.parametrize("name", soak_but(("google-t5/t5-small",), HUB))
def test_hub(name):
    model, inputs = transformers.AutoModel.from_pretrained(name).eval(), HUB[name]()
    fast = torch.compile(model, backend="strop", options={"strict": True})
    assert relative_error(fast(**inputs).last_hidden_state, model(**inputs).last_hidden_state) < 1e-4
    assert strop.graph_for(fast, **inputs).as_dict()["kernels"]


@pytest.mark.soak
def test_detr():
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    x = torch.randn(1, 3, 200, 264)
    got, expected = torch.compile(model, backend="strop")(x), model(x)
    assert relative_error(got.logits, expected.logits) < 1e-4
    assert relative_error(got.pred_boxes, expected.pred_boxes) < 1e-4


def test_generating_does_not_compile_for_each_token():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")(
        "A compiler is", return_tensors="pt"
    )
    settings = {"max_new_tokens": 64, "min_new_tokens": 64, "do_sample": False}
    expected = model.generate(**prompt, **settings)
    model.forward = torch.compile(model.forward, backend="strop", options={"strict": True})
    with counting() as compilations:
        assert torch.equal(model.generate(**prompt, **settings), expected)
        assert 1 <= compilations() <= 3


@pytest.mark.soak
def test_a_hundred_lengths_through_bert_compile_twice():
    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased").eval()
    fast = strictly(model)
    with counting() as compilations:
        for length in range(3, 103):
            inputs = text(length, 1)
            got = fast(**inputs).last_hidden_state
            assert length % 20 != 3 or relative_error(got, model(**inputs).last_hidden_state) < 1e-4
        assert compilations() == 2


@pytest.mark.soak
def test_two_programs_see_an_edit_of_one_pretrained_element():
    model, inputs = (
        transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval(),
        text(),
    )
    programs = [strictly(lambda: model(**inputs)[0]), strictly(lambda: model(**inputs)[0] * 1.0)]
    before = [program() for program in programs]
    model.encoder.layer[2].output.dense.weight.data[5, 7] += 50
    for program, old in zip(programs, before, strict=True):
        assert relative_error(program(), model(**inputs)[0]) < 1e-4 < relative_error(old, model(**inputs)[0])
