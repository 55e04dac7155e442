"""A checkpoint as llama.cpp reads it. Its own converter is not among what PyPI installs."""

import ctypes
import os
from typing import Any

import gguf
import llama_cpp

from strop._cli.transformer import load_generating
from strop._errors import Error, UnsupportedError


def _with_paired_rotations(weight: Any, width: int) -> Any:
    """transformers rotates a head's element i with i + width / 2, and llama.cpp each with its neighbour."""
    return weight.reshape(-1, 2, width // 2, weight.shape[1]).transpose(1, 2).reshape(weight.shape)


def _write_floats(name: str, path: str) -> None:
    model = load_generating(name)
    config = model.config
    if config.model_type != "llama" or config.rope_parameters["rope_type"] != "default":
        raise UnsupportedError(
            "the benchmark writes GGUF files only for Llama's architecture, with plain rotations"
        )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        rotates = key.endswith(("q_proj.weight", "k_proj.weight"))
        tensor = _with_paired_rotations(weight, config.head_dim) if rotates else weight
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight", ".bias")), tensor.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(name: str, form: str, folder: str) -> str:
    """Its path. It has no tokenizer, and llama.cpp's own quantizer gives it a `form` such as Q4_0."""
    wide, path = (os.path.join(folder, f"{each}.gguf") for each in ("F32", form))
    _write_floats(name, wide)
    how = llama_cpp.llama_model_quantize_default_params()
    if path != wide:
        how.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{form}")
        if llama_cpp.llama_model_quantize(os.fsencode(wide), os.fsencode(path), ctypes.byref(how)) != 0:
            raise Error(f"it cannot quantize the model to {form}")
    return path
