"""How memory grows with the length of a text, and compile time with the depth of a model."""

import statistics
import tempfile
from pathlib import Path

import onnx_zoo as zoo
import torch
import transformers
from figures import publish_with_machine, table
from startup import seconds_to_first_result

ATTEMPTS = 3


def narrow_bert(folder, layers):
    """BERT's graph at a third of its width, so that ten times its depth fits in memory."""
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4, "vocab_size": 1000}
    configuration = transformers.BertConfig(num_hidden_layers=layers, max_position_embeddings=8192, **sizes)
    model, ids = transformers.BertModel(configuration), torch.zeros(1, 9, dtype=torch.int64)
    return zoo.export(model, (ids,), folder / f"{layers}.onnx", True, {"ids": {1: "length"}})


def lines(folder):
    usual, deep = narrow_bert(folder, 12), narrow_bert(folder, 120)
    for runtime, title in (("strop.onnx", "strop"), ("onnxruntime", "ONNX Runtime")):
        zoo.peak_megabytes(
            runtime, usual, 1
        )  # the code cache is filled, so that LLVM's memory does not count
        least, *peaks = (zoo.peak_megabytes(runtime, usual, tokens) for tokens in (1, 512, 5120))
        yield f"MB for 512 and 5,120 tokens, {title}", *(peak - least for peak in peaks)

    def seconds(path):
        return statistics.median(
            seconds_to_first_result(path, tempfile.mkdtemp(dir=folder), (1, 128), "int64")
            for _ in range(ATTEMPTS)
        )

    yield "Seconds to the first result for 12 and 120 layers", seconds(usual), seconds(deep)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        rows = [[title, f"{a:.3g}", f"{b:.4g}", f"{b / a:.1f}"] for title, a, b in lines(Path(temporary))]
    publish_with_machine("growth", table(["", "Small", "Ten times as large", "Ratio"], rows))
