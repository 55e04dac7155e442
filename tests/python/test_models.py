"""Real networks, from PyTorch and from ONNX, against eager."""

import numpy as np
import pytest
import skimage.data
import strop
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from support import relative_error, tokens

pytestmark = pytest.mark.usefixtures("inference")


def assert_same_classes(got, expected):
    assert relative_error(got, expected) < 1e-4
    assert torch.equal(torch.as_tensor(got).topk(5).indices, expected.topk(5).indices)


def through_onnx(model, x, folder, **options):
    torch.onnx.export(model, (x,), folder / "model.onnx", verbose=False, **options)
    return strop.compile(folder / "model.onnx", strict=True)(x.numpy())


@pytest.mark.parametrize("name", ["resnet18", pytest.param("resnet50", marks=pytest.mark.soak)])
def test_pretrained_resnet(name, tmp_path):
    model = timm.create_model(f"hf_hub:timm/{name}.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = transform(Image.fromarray(skimage.data.chelsea())).unsqueeze(0)
    expected = model(x)
    assert "cat" in timm.data.ImageNetInfo().index_to_description(int(expected.argmax()))

    for target in ["native", "x86-64-v3", "x86-64"] if name == "resnet18" else ["native"]:
        assert_same_classes(strop.compile(model, (x,), strict=True, target=target)(x), expected)
    assert_same_classes(torch.compile(model, backend="strop", options={"strict": True})(x), expected)
    assert_same_classes(through_onnx(model, x, tmp_path), expected)


@pytest.fixture(scope="module")
def minilm():
    return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()


@pytest.mark.parametrize("form", ["pytorch", "onnx"])
def test_one_compilation_of_minilm_serves_any_batch_and_length(minilm, form):
    before = strop.stats().compilations
    if form == "onnx":
        fast = strop.compile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), strict=True)
    else:
        fast = strop.compile(minilm, tokens(1, 128), dynamic=True, strict=True)
    # PyTorch 2.13 traces `positions[:, :length]` only for lengths that leave something out.
    longest = 511 if form == "pytorch" and torch.__version__ < "2.16" else 512
    for batch, length in [(1, 128), (1, 1), (3, 17), (7, 2), (2, longest)]:
        inputs = tokens(batch, length)
        got = fast(**inputs)
        assert relative_error(got if form == "onnx" else got.last_hidden_state, minilm(**inputs)[0]) < 1e-4
    assert strop.stats().compilations == before + 1
    assert sum("attention" in kernel["kind"] for kernel in fast.explain().as_dict()["kernels"]) == 6
    with pytest.raises(strop.InputError, match=r"513.*51[12]" if longest == 511 else r"513.*512"):
        fast(**tokens(1, 513))


@pytest.mark.soak
def test_minilm_under_torch_compile(minilm):
    before = strop.stats().compilations
    fast = torch.compile(minilm, backend="strop", dynamic=True, options={"strict": True})
    for batch, length in [(2, 128), (3, 17), (5, 40)]:
        inputs = tokens(batch, length)
        assert relative_error(fast(**inputs)[0], minilm(**inputs)[0]) < 1e-4
    assert strop.stats().compilations == before + 1


def calibrated(name, x):
    """Untrained, with batch norms that keep the activations alive, so that a wrong result shows."""
    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    model.train()(torch.cat([x, torch.randn(4, *x.shape[1:])]))
    return model.eval()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("resnext50_32x4d", (2, 3, 113, 75)),
        pytest.param("resnet34", (3, 3, 97, 131), marks=pytest.mark.soak),
        pytest.param("vgg11_bn", (3, 3, 67, 101), marks=pytest.mark.soak),
    ],
)
def test_torchvision_at_odd_sizes(name, shape, tmp_path):
    x = torch.randn(shape)
    model = calibrated(name, x)
    assert_same_classes(strop.compile(model, (x,), strict=True)(x), model(x))
    assert_same_classes(through_onnx(model, x, tmp_path), model(x))


def test_one_compilation_of_a_resnet_serves_any_image_size():
    model = calibrated("resnet18", torch.randn(2, 3, 96, 96))
    fast = strop.compile(model, (torch.randn(2, 3, 96, 128),), dynamic={"x": [0, 2, 3]}, strict=True)
    for shape in [(1, 3, 224, 224), (3, 3, 65, 99)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert_same_classes(fast(x), model(torch.from_numpy(x)))
