"""Ten architectures outside the suite, at odd sizes, as `others.py:function` for `strop bench`."""

import torch
from strop._cli.architectures import architecture, make_lifelike


def _lifelike(name, *inputs):
    module = architecture(name)[0].eval()
    make_lifelike(module, dict(enumerate(inputs)))
    return module, inputs


def _image(name, height, width):
    return _lifelike(f"torchvision:{name}", torch.randn(1, 3, height, width))


def _padded(*lengths):
    """Tokens and their mask."""
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return torch.randint(1000, 30000, mask.shape) * mask, mask.long()


def densenet121():
    return _image("densenet121", 203, 235)


def inception_v3():
    return _image("inception_v3", 301, 277)


def regnet_y_800mf():
    return _image("regnet_y_800mf", 211, 197)


def resnext50():
    return _image("resnext50_32x4d", 193, 251)


def shufflenet_v2():
    return _image("shufflenet_v2_x1_0", 227, 227)


def mobilenet_v3():
    return _image("mobilenet_v3_large", 241, 321)


def swin_t():
    return _image("swin_t", 209, 233)


def distilbert():
    return _lifelike("transformers:distilbert", *_padded(77, 41, 9))


def t5():
    return _lifelike("transformers:t5", *_padded(53, 30), _padded(19, 19)[0])


def wav2vec2():
    return _lifelike("transformers:wav2vec2", torch.randn(1, 23456))
