"""ONNX Runtime as the reference."""

import onnx
import onnxruntime


def oracle(model):
    """For a ModelProto, its bytes or its path. Unoptimised, each operator runs as it is defined."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)
