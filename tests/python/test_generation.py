"""`strop.compile(model).generate` against transformers."""

import _thread
import concurrent.futures
import copy

import numpy as np
import pytest
import strop
import torch
import transformers
from language_models import ARCHITECTURES, POSITIONS, VOCABULARY, new_model, pair, prompts
from strop._transformers import stand_in
from support import relative_error, soak_but

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:transformers")


def assert_same(name, inputs, **settings):
    expected, got = (each.generate(**inputs, **settings) for each in pair(name))
    assert got.tolist() == expected.tolist()
    return got


@pytest.fixture
def loops(monkeypatch):
    """Which ran, in order."""
    seen, own, other = [], stand_in.sequences_from, stand_in._in_transformers
    monkeypatch.setattr(stand_in, "sequences_from", lambda *args: seen.append("strop") or own(*args))
    monkeypatch.setattr(
        stand_in, "_in_transformers", lambda *args: seen.append("transformers") or other(*args)
    )
    return seen


@pytest.mark.parametrize(
    "name",
    soak_but(
        {"llama", "gemma2", "mixtral", "gpt2", "falcon", "bloom", "deepseek_v3", "t5", "bart"}, ARCHITECTURES
    ),
)
def test_an_architecture_gives_transformers_tokens_and_logits(name, loops):
    model, fast = pair(name)
    before = strop.stats().compilations
    for inputs in (prompts(1, 1), prompts(2, 60, padding=9)):
        assert_same(name, inputs, max_new_tokens=10)
        assert_same(name, inputs, max_new_tokens=10, num_beams=3)
    inputs = prompts(2, 130) | (
        {"decoder_input_ids": prompts(2, 70)["input_ids"]} if model.config.is_encoder_decoder else {}
    )
    assert relative_error(fast(**inputs), model(**inputs).logits.detach()) < 1e-4
    assert (strop.stats().compilations, set(loops)) == (before, {"strop"})


@pytest.mark.soak
@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "google-t5/t5-small",
        "openai/whisper-tiny",
    ],
)
def test_a_pretrained_model_gives_transformers_tokens(name):
    from strop._cli.transformer import load_generating

    model, tokenizer = (
        load_generating(name),
        transformers.AutoTokenizer.from_pretrained(name, padding_side="left"),
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [
        "translate English to German: The house is small, but its garden is large.",
        "The capital of France is",
    ]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    if "whisper" in name:
        inputs = {"input_features": torch.randn(2, 80, 3000).cumsum(-1).sin()}
    fast = strop.compile(model)
    for beams in (1, 4):
        expected, got = (
            each.generate(**inputs, max_new_tokens=30, num_beams=beams) for each in (model, fast)
        )
        assert got.tolist() == expected.tolist()


def test_settings_give_transformers_tokens_in_strops_loop(loops):
    inputs = prompts(3, 7, padding=3)
    common = assert_same("llama", inputs, max_new_tokens=12)[:, 9:12].flatten().tolist()
    for settings in (
        {"eos_token_id": common[::3]},
        {"eos_token_id": common, "min_new_tokens": 6, "pad_token_id": 9},
        {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2},
        {"suppress_tokens": common, "begin_suppress_tokens": list(range(50)), "forced_eos_token_id": 4},
        {"num_beams": 4, "num_return_sequences": 2, "eos_token_id": common, "length_penalty": 0.3},
        {"num_beams": 2, "eos_token_id": common, "early_stopping": True, "repetition_penalty": 1.2},
        {"num_beams": 3, "eos_token_id": common, "early_stopping": "never", "length_penalty": 2.0},
        {"use_cache": False},
        {"cache_implementation": "static"},
    ):
        assert_same("llama", inputs, max_new_tokens=12, **settings)
    assert_same("llama", {"input_ids": inputs["input_ids"]})
    assert_same("bart", inputs, max_length=9, forced_bos_token_id=7, min_length=5)
    assert set(loops) == {"strop"}


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_other_settings_go_through_transformers_loop(name, loops):
    inputs = prompts(2, 7, padding=3)
    usual = pair(name)[0].generate(**inputs, max_new_tokens=8)[0, -2:].tolist()
    for settings in (
        {"bad_words_ids": [usual]},
        {"sequence_bias": [[[11], 3.0]], "num_beams": 2, "use_cache": False},
        {"prefix_allowed_tokens_fn": lambda row, _: [20 + row, 30], "num_beams": 2},
        {"logits_processor": [transformers.RepetitionPenaltyLogitsProcessor(3.0, 2)]},
        {"stopping_criteria": [lambda ids, _, **__: ids[:, -1] == usual[0]]},
    ):
        assert_same(name, inputs, max_new_tokens=8, **settings)
    assert_same(name, prompts(1, 9), max_new_tokens=20, prompt_lookup_num_tokens=3)
    wish = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_scores": True}
    expected, got = (torch.stack(each.generate(**inputs, **wish).scores) for each in pair(name))
    assert relative_error(got, expected) < 1e-4
    assert set(loops) == {"transformers"}


def test_a_transcript_is_the_models_own(tmp_path):
    fast = pair("whisper")[1]
    features = torch.randn(2, 8, 140)
    fast.save(tmp_path / "model.strop")
    loaded = strop.load(tmp_path / "model.strop")
    for settings in (
        {},
        {"language": "de", "task": "translate"},
        {"num_beams": 3, "max_new_tokens": 9},
        {"max_length": 8},
    ):
        expected = assert_same("whisper", {"input_features": features}, **settings)
        assert loaded.generate(features.numpy(), **settings).tolist() == expected.tolist()
    own, stored = (each.generate(features, temperature=1.5, seed=1).tolist() for each in (fast, loaded))
    assert own == stored != loaded.generate(features).tolist()
    assert_same("whisper", {"input_features": features}, return_timestamps=True, max_new_tokens=5)
    with pytest.raises(strop.InputError, match="no language 'xx': it has de, en"):
        loaded.generate(features, language="xx")
    with pytest.raises(strop.InputError, match=r"input_features.*\[2, 8, 100\]"):
        loaded.generate(features[..., :100])


@pytest.mark.parametrize(
    "settings",
    [
        {"top_k": 0},
        {"top_k": 5, "temperature": 2.0},
        {"top_k": 0, "top_p": 0.7, "repetition_penalty": 2.0},
        {"min_p": 0.2},
    ],
)
def test_sampling_has_transformers_distribution(settings):
    (model, fast), inputs, count = pair("llama"), prompts(1, 30), 4000
    settings |= {"do_sample": True, "max_new_tokens": 1}
    scores = model.generate(**inputs, **settings, return_dict_in_generate=True, output_scores=True).scores[0]
    expected = count * scores[0].softmax(-1)
    drawn = fast.generate(**inputs, **settings, num_return_sequences=count)[:, -1].bincount(
        minlength=VOCABULARY
    )
    assert drawn[expected == 0].sum() == 0
    assert ((drawn - expected).abs() <= 4.5 * expected.sqrt() + 1).all()
    assert (drawn > 0).sum() > 1


@pytest.mark.parametrize("settings", [{}, {"typical_p": 0.9}])
def test_a_seed_repeats_a_sample(settings):
    def sample(**seed):
        return (
            pair("llama")[1]
            .generate(**prompts(2, 3), do_sample=True, max_new_tokens=20, **settings, **seed)
            .tolist()
        )

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: sample(seed=1), range(4))) == [sample(seed=1)] * 4
    torch.manual_seed(3)
    first, second = sample(), sample()
    torch.manual_seed(3)
    assert sample() == first != second


class Recorder:
    def __init__(self, on_put=lambda count: None):
        self.seen, self._on_put = [], on_put

    def put(self, tokens):
        self.seen.append(tokens.tolist())
        self._on_put(len(self.seen))

    def end(self):
        self.seen.append("end")


def test_a_streamer_gets_what_transformers_gives_it(tmp_path):
    for name in ("llama", "t5"):
        pair(name)[1].save(tmp_path / f"{name}.strop")
        streamers = [Recorder() for _ in range(3)]
        for each, streamer in zip(
            [*pair(name), strop.load(tmp_path / f"{name}.strop")], streamers, strict=True
        ):
            each.generate(**prompts(2, 4), max_new_tokens=5, streamer=streamer)
        assert streamers[0].seen == streamers[1].seen == streamers[2].seen


def test_ctrl_c_ends_a_generation_and_the_next_is_right():
    streamer = Recorder(lambda count: count == 3 and _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        pair("llama")[1].generate(**prompts(1, 5), max_new_tokens=10**6, eos_token_id=[], streamer=streamer)
    assert_same("llama", prompts(1, 5), max_new_tokens=9)


def test_reusing_a_cache_changes_no_token():
    """Turns of a conversation, an edited one, drafts from a prompt that repeats, and a growing cache."""
    ids = prompts(1, 20)["input_ids"].repeat(1, 3)
    for _ in range(3):
        ids = assert_same(
            "llama",
            {"input_ids": ids, "attention_mask": torch.ones_like(ids)},
            max_new_tokens=60,
            suppress_tokens=[2, *range(4, VOCABULARY)],
        )
        ids[0, -30] += 1
    assert_same("llama", prompts(1, 40), max_new_tokens=200, min_new_tokens=200, repetition_penalty=1.3)
    assert_same("llama", prompts(9, 200, padding=150), max_new_tokens=3)


def test_eight_threads_each_get_their_own_result():
    model, fast = pair("llama")
    requests = [
        prompts(1 + i % 2, 5 + 9 * i, seed=i) | {"max_new_tokens": 15, "num_beams": 1 + i % 3}
        for i in range(8)
    ]
    expected = [model.generate(**request).tolist() for request in requests]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert (
            list(threads.map(lambda request: fast.generate(**request).tolist(), requests * 4)) == expected * 4
        )


@pytest.mark.parametrize(
    ("given", "kind", "cause"),
    [
        (prompts(1, POSITIONS + 1), strop.InputError, "257 tokens, but the model has only 256 positions"),
        (
            prompts(1, POSITIONS - 1) | {"min_new_tokens": 5},
            strop.InputError,
            "outgrown the model's 256 positions",
        ),
        ({"input_ids": torch.tensor([[3, VOCABULARY]])}, IndexError, r"input_ids\[0, 1\] is 97"),
        ({"input_ids": torch.tensor([[3, -1]])}, IndexError, r"input_ids\[0, 1\] is -1"),
        (prompts(1, 0), strop.InputError, "the prompt is empty"),
        (prompts(2, 3, padding=3), strop.InputError, "prompt 1 is empty"),
        ({"input_ids": torch.tensor([3, 4])}, strop.InputError, "not a batch"),
        ({"cache": transformers.DynamicCache()}, strop.UnsupportedError, "takes no DynamicCache"),
        ({"cache_implementation": "quantized"}, strop.UnsupportedError, "no 'quantized' cache"),
        ({"position_ids": torch.tensor([[5, 6, 7]])}, strop.UnsupportedError, "position_ids"),
        (
            {"output_attentions": True, "return_dict_in_generate": True},
            strop.UnsupportedError,
            "output_attentions",
        ),
        ({"input_ids": "text"}, strop.InputError, "a prompt is a tensor of tokens"),
        ({"max_new_token": 3}, ValueError, "max_new_token"),
    ],
)
def test_a_bad_request_names_its_cause(given, kind, cause):
    with pytest.raises(kind, match=cause):
        pair("gpt2")[1].generate(**({} if "input_ids" in given else prompts(1, 3)) | given, max_new_tokens=5)
    assert_same("gpt2", prompts(1, 3), max_new_tokens=3)


def test_a_model_that_a_cache_would_change_is_refused():
    with pytest.raises(strop.UnsupportedError, match="its cache has a LinearAttentionLayer"):
        strop.compile(new_model("mamba"))
    with pytest.raises(strop.UnsupportedError, match="other logits through a cache"):
        strop.compile(new_model("llama", is_causal=False))


def test_the_users_model_stays_as_it_was_and_may_change():
    model = new_model("llama")
    expected, state = model.generate(**prompts(1, 9)), copy.deepcopy(model.state_dict())
    fast = strop.compile(model)
    assert (model.config._attn_implementation, type(model)) == ("sdpa", transformers.LlamaForCausalLM)
    torch.testing.assert_close(model.state_dict(), state)
    for parameter in model.parameters():
        parameter.data.zero_()
    got = fast.generate(prompts(1, 9)["input_ids"].numpy())
    assert (type(got), got.tolist()) == (np.ndarray, expected.tolist())


@pytest.mark.parametrize(
    ("options", "dtype", "least", "most"),
    [
        ({"precision": "int8-weights", "threads": 3}, torch.float32, 1e-3, 0.05),
        ({"target": "emulated-aarch64", "threads": 16}, torch.bfloat16, 0, 1e-4),
        pytest.param(
            {"precision": "int4-weights", "target": "x86-64-v3"},
            torch.bfloat16,
            1e-2,
            0.5,
            marks=pytest.mark.soak,
        ),
        pytest.param({"precision": "int8", "tune": 2}, torch.float32, 1e-3, 0.1, marks=pytest.mark.soak),
        pytest.param({"opt_level": 0}, torch.float32, 0, 1e-4, marks=pytest.mark.soak),
    ],
)
def test_each_step_is_as_close_as_its_precision(options, dtype, least, most):
    model = new_model("llama", num_hidden_layers=1, initializer_range=0.1).to(dtype)
    fast, inputs = strop.compile(model, **options), prompts(2, 190)
    result = fast.generate(
        **inputs, min_new_tokens=5, max_new_tokens=5, return_dict_in_generate=True, output_logits=True
    )
    expected = model.float()(result.sequences[:, :-1]).logits[:, -5:].detach()
    assert least <= relative_error(torch.stack(result.logits, 1), expected) < most


def test_a_session_has_its_own_settings():
    fast = pair("llama")[1]
    session = fast.session()
    session.generation_config.max_new_tokens = 1
    assert session.generate([[5, 6]]).shape == (1, 3) != fast.generate([[5, 6]]).shape


def test_a_generator_can_be_inspected():
    fast = pair("t5")[1]
    assert "attention" in fast.explain()
    assert any(
        "lm_head" in kernel["operators"]
        for kernel in fast.profile(prompts(1, 9)["input_ids"]).as_dict()["kernels"]
    )
