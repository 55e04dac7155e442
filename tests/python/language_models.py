"""transformers' architectures at small random sizes."""

import functools

import strop
import tokenizers
import torch
import transformers

VOCABULARY, POSITIONS = 97, 256
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_PLAIN = _TOKENS | {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
_PLAIN |= {"max_position_embeddings": POSITIONS, "initializer_range": 0.3, "tie_word_embeddings": False}
_GROUPED = _PLAIN | {"num_key_value_heads": 2, "head_dim": 16}
_WINDOW = {"sliding_window": 5}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_PAIRED = _TOKENS | {
    "d_model": 32,
    "decoder_start_token_id": 1,
    "init_std": 0.3,
    "tie_word_embeddings": False,
}
for _side in ("encoder", "decoder"):
    _PAIRED |= {f"{_side}_layers": 1, f"{_side}_attention_heads": 2, f"{_side}_ffn_dim": 64}
_TRANSLATING = _PAIRED | {"max_position_embeddings": POSITIONS}

ARCHITECTURES = {
    **dict.fromkeys(
        ["llama", "qwen2", "qwen3", "phi", "phi3", "olmo2", "starcoder2", "granite", "cohere"], _GROUPED
    ),
    **dict.fromkeys(["mistral", "gemma2", "gemma3_text"], _GROUPED | _WINDOW),
    **dict.fromkeys(["gpt2", "gpt_neox", "bloom", "falcon", "gpt_bigcode", "mpt"], _PLAIN),
    **dict.fromkeys(["bart", "pegasus", "m2m_100"], _TRANSLATING),
    "mixtral": _GROUPED | _EXPERTS,
    "gpt_oss": _GROUPED | _EXPERTS | _WINDOW,
    "gptj": _PLAIN | {"rotary_dim": 4},
    "opt": _PLAIN | {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.3},
    "gpt_neo": _PLAIN | {"attention_types": [[["global", "local"], 1]], "window_size": 5, "num_layers": 2},
    "deepseek_v3": _PLAIN
    | {"num_key_value_heads": 4, "kv_lora_rank": 16, "q_lora_rank": 16}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 24},
    "marian": _TRANSLATING | {"decoder_vocab_size": VOCABULARY},
    "t5": _TOKENS
    | {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0},
}
_OTHERS = {
    "mamba": _TOKENS | {"hidden_size": 32, "num_hidden_layers": 1},
    "whisper": _PAIRED
    | {
        "num_mel_bins": 8,
        "max_source_positions": 70,
        "max_target_positions": 48,
        "begin_suppress_tokens": None,
    },
}


def new_model(name, **changes):
    config = transformers.AutoConfig.for_model(name, **(ARCHITECTURES | _OTHERS)[name] | changes)
    kind = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return (
            (transformers.AutoModelForSpeechSeq2Seq if name == "whisper" else kind).from_config(config).eval()
        )


@functools.cache
def pair(name):
    """A model and its generator, which tests share and must not change."""
    model = new_model(name)
    if name == "whisper":
        settings = {
            "lang_to_id": {"<|en|>": 90, "<|de|>": 91},
            "task_to_id": {"transcribe": 92, "translate": 93},
        }
        settings |= {"no_timestamps_token_id": 96, "is_multilingual": True, "max_length": 48}
        settings |= {"suppress_tokens": [5, *range(90, VOCABULARY)], "begin_suppress_tokens": [2]}
        vars(model.generation_config).update(settings, _from_model_config=False)
    return model, strop.compile(model)


def prompts(rows, length, padding=0, seed=0):
    """The last row is padded on the left."""
    ids = torch.randint(3, VOCABULARY, (rows, length), generator=torch.Generator().manual_seed(seed))
    ids[-1, :padding] = 0
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def checkpoint(name, folder):
    """Its words are w0, w1 and so on, but for one that would clear a terminal."""
    words = {f"w{number}\x1b[2J" if number > 9 else f"w{number}": number for number in range(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w3"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    wrapped.chat_template = "w8 {{ messages[0].content }} w9"
    for part in (pair(name)[0], wrapped):
        part.save_pretrained(folder)
    return wrapped
