"""Generators in files, in C and on the command line."""

import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
import strop
import torch
import transformers
from language_models import checkpoint, pair, prompts
from strop._cli.main import main
from support import run_python

ROOT = Path(__file__).parents[2]


@pytest.fixture
def path(tmp_path):
    pair("llama")[1].save(tmp_path / "chat.strop")
    return tmp_path / "chat.strop"


def test_an_artifact_generates_without_pytorch(path):
    ids = prompts(2, 6, padding=2)["input_ids"]
    code = f"""
        import sys, numpy, strop
        ids = numpy.array({ids.tolist()})
        print(strop.load(sys.argv[1]).generate(ids, max_new_tokens=9, num_beams=2).tolist())
        assert not {{"torch", "transformers"}} & sys.modules.keys()
    """
    assert run_python(code, path).strip() == str(
        pair("llama")[0].generate(ids, max_new_tokens=9, num_beams=2).tolist()
    )


def test_an_artifact_samples_as_its_model_and_ignores_no_setting(path):
    loaded, settings = (
        strop.load(path),
        {"do_sample": True, "top_p": 0.9, "seed": 5, "use_cache": True, "typical_p": 1.0},
    )
    assert (
        loaded.session().generate(**prompts(2, 4), **settings).tolist()
        == pair("llama")[1].generate(**prompts(2, 4), **settings).tolist()
    )
    for wrong, cause in (
        ({"typical_p": 0.5}, "no setting 'typical_p'"),
        ({"bad_words_ids": [[3]]}, "no setting 'bad_words_ids'"),
        ({"logits_processor": [print]}, "no setting 'logits_processor'"),
        ({"num_beems": 0}, "no setting 'num_beems'"),
        ({"forced_eos_token_id": 500}, "the forced token is 500"),
        ({"top_k": "many"}, "top_k takes numbers"),
        ({"max_new_tokens": -1}, "max_new_tokens must be a whole number"),
        ({"attention_mask": [[1]]}, "its mask has"),
    ):
        with pytest.raises(strop.Error, match=cause):
            loaded.generate([[3, 4]], **wrong)
    with pytest.raises(strop.InputError, match="the prompt is empty"):
        loaded.generate([[]])


def test_an_artifact_gives_the_decoder_its_start_token(tmp_path):
    model, fast = pair("t5")
    fast.save(tmp_path / "model.strop")
    for first in ([[7, 8]], [[0, 8]]):
        given = prompts(1, 5) | {"decoder_input_ids": torch.tensor(first), "max_new_tokens": 4}
        assert (
            strop.load(tmp_path / "model.strop").generate(**given).tolist()
            == model.generate(**given).tolist()
        )


def test_an_artifact_warns_of_padding_on_the_right(path):
    with pytest.warns(strop.StropWarning, match="pad on the left"):
        strop.load(path).generate([[5, 0]], attention_mask=[[1, 0]], max_new_tokens=1)


def test_the_stored_sample_generates():
    tokens = strop.load(ROOT / "tests/stored/generator2.strop").generate([[5, 6, 7]], max_new_tokens=6)
    assert tokens.tolist() == [[5, 6, 7, 65, 83, 71, 78, 31, 77]]


def test_c_streams_the_same_tokens(path):
    result = subprocess.run(
        [ROOT / "build/generate", path, "7", "5", "6", "7"], capture_output=True, text=True, check=True
    )
    expected = pair("llama")[0].generate(prompts(1, 3)["input_ids"].new_tensor([[5, 6, 7]]), max_new_tokens=7)
    assert list(map(int, result.stdout.split())) == expected[0, 3:].tolist()
    result = subprocess.run([ROOT / "build/generate", path, "7", "1000"], capture_output=True, text=True)
    assert (result.returncode, "input_ids[0, 0] is 1000" in result.stderr) == (1, True)


def test_the_command_line_builds_a_generator_and_streams_its_text(tmp_path, strop_json, capfd):
    tokenizer, path = checkpoint("llama", tmp_path / "model"), tmp_path / "chat.strop"
    assert strop_json("build", tmp_path / "model", "-o", path)["outputs"][0]["name"] == "sequences"
    for flags, text in (((), "w5 w6"), (("--chat",), "w8 w5 w6 w9")):
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        for beams in (1, 2):
            expected = pair("llama")[0].generate(ids, max_new_tokens=6, num_beams=beams)[0, ids.shape[1] :]
            facts = strop_json(
                "generate", path, "--prompt", "w5 w6", "--max-new-tokens", 6, "--num-beams", beams, *flags
            )
            assert facts["text"].strip() == tokenizer.decode(expected)
    assert main(["generate", str(path), "--prompt", "w5", "--temperature", "0.8"]) == 0
    printed = capfd.readouterr().out
    assert ("[2J" in printed, "\x1b" in printed, "tokens a second" in printed) == (True, False, True)
    for words, cause in (
        (["generate", path, "--prompt", ""], "is empty"),
        (["run", path], "strop generate"),
        (["generate", path, "--audio", ""], "no --audio"),
    ):
        assert main(list(map(str, words))) == 1
        assert cause in capfd.readouterr().err


def test_the_command_line_transcribes_a_recording(tmp_path, strop_json, capfd):
    tokenizer, (model, fast) = checkpoint("whisper", tmp_path), pair("whisper")
    extractor = transformers.WhisperFeatureExtractor(8, sampling_rate=14000, hop_length=100, chunk_length=1)
    extractor.save_pretrained(tmp_path)
    fast.save(tmp_path / "speech.strop")
    samples = np.random.default_rng(0).integers(-9000, 9000, 5000, np.int16)
    for name, rate in (("right.wav", 14000), ("wrong.wav", 44100)):
        with wave.open(str(tmp_path / name), "wb") as file:
            file.setparams((2, 2, rate, 0, "NONE", ""))
            file.writeframes(samples.repeat(2).tobytes())
    command = "generate", tmp_path / "speech.strop", "--tokenizer", tmp_path, "--max-new-tokens", 6, "--audio"
    features = extractor(samples / 2**15, sampling_rate=14000, return_tensors="pt")["input_features"]
    expected = tokenizer.decode(model.generate(features, max_new_tokens=6)[0])
    assert strop_json(*command, tmp_path / "right.wav")["text"].strip() == expected
    assert main([*map(str, command), str(tmp_path / "wrong.wav")]) == 1
    assert "16 bits at 44100 Hz" in capfd.readouterr().err
    for size in (30, 44, 1000):
        (tmp_path / "cut.wav").write_bytes((tmp_path / "right.wav").read_bytes()[:size])
        assert main([*map(str, command), str(tmp_path / "cut.wav")]) == 1
        assert "ends early" in capfd.readouterr().err


@pytest.mark.soak
def test_the_benchmark_times_and_scores_each_engine(tmp_path, strop_json):
    checkpoint("llama", tmp_path)
    flags = "--prompt-tokens", 9, "--new-tokens", 4, "--benchmark-repeat", 1, "--benchmark-warmup-rounds", 0
    own, eager = strop_json("bench", tmp_path, "--generate", *flags)["models"][0]["engines"]
    assert abs(own["kl_divergence"]) < 1e-5
    assert own["perplexity"] == pytest.approx(eager["perplexity"], rel=1e-3)
    assert (eager["cases"][0]["same_tokens"], set(eager["cases"][0]["speedup"])) == (
        4,
        {"prompt", "step", "all"},
    )
