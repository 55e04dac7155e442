"""`strop bench kernels`."""

import json

import pytest
import torch
from strop._cli.bench import kernel_engines, kernels
from strop._cli.bench.kernel_cases import CASES
from strop._cli.bench.kernel_work import work_of
from strop._cli.bench.sizes import cycle_of, parse_input_iter
from strop._cli.main import main
from strop._peaks import Level, Peaks

BRIEFLY = "--benchmark-repeat 1 --benchmark-warmup-rounds 0 --min-repeat-ms 0"


@pytest.fixture
def bench(capfd, monkeypatch):
    """Gives the exit status and the rows, on a machine of 100 GFLOP/s and 10 GB/s."""
    monkeypatch.setattr(kernels, "keep_freed_memory", lambda: None)  # it would outlast the test
    monkeypatch.setattr(Peaks, "measure", lambda *_: Peaks(1e11, (Level("memory", 2**47, 1e10),)))
    threads = torch.get_num_threads()

    def run(args):
        status = main(f"bench kernels {args} {BRIEFLY} --output json".split())
        return status, [json.loads(line) for line in capfd.readouterr().out.splitlines()]

    yield run
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("name", "sizes", "dtype", "sol", "algorithmic", "flops"),
    [
        ("simple_element", (100,), "float32", 800, 800, 0),
        ("element_split_exp", (100,), "float64", 5 * 800, 5 * 800, 0),
        ("element_shared_exp", (100,), "float16", 2 * 200, 2 * 200, 0),
        # A bool, a half and a float32 come in, and a float32 goes out.
        ("element_mixed", (100,), "bfloat16", 100 + 200 + 400 + 400, 1100, 0),
        ("element_mixed", (100,), "float64", 100 + 800 + 400 + 800, 2100, 0),
        ("broadcast_row", (2, 3, 5), "float32", 4 * (6 + 30 + 30), 264, 0),
        ("broadcast_mid", (2, 3, 5), "float32", 4 * (10 + 30 + 30), 280, 0),
        ("broadcast_col", (2, 3, 5), "float32", 4 * (15 + 30 + 30), 300, 0),
        ("broadcast_3args", (2, 3, 5), "float32", 4 * (15 + 10 + 6 + 30), 244, 0),
        ("reduce_mid", (2, 3, 5), "float32", 4 * (30 + 3), 132, 0),
        ("reduce2d_outer", (7, 3), "float32", 4 * (21 + 3), 96, 0),
        ("reduce_full", (100,), "float16", 2 * 101, 202, 0),
        ("softmax", (4, 10), "float32", 2 * 160, 4 * 160, 0),
        # Gain and bias are float32.
        ("layernorm", (4, 10), "float16", 2 * 80 + 2 * 40, 3 * 80 + 2 * 40, 0),
        ("maxpool", (1, 2, 8, 8), "float32", 4 * (128 + 32), 640, 0),
        ("conv", (1, 2, 4, 4), "float32", 4 * (32 + 36 + 32), 400, 2 * 32 * 18),
        ("depthwise_conv", (1, 2, 4, 4), "float32", 4 * (32 + 18 + 32), 328, 2 * 32 * 9),
        ("batch_matmul", (2, 3, 5, 7), "float32", 4 * (30 + 70 + 42), 568, 2 * 42 * 5),
        ("attention", (1, 2, 3, 4), "float32", 4 * (8 + 12 + 4 + 4 + 6), 136 + 2 * 4 * 24, 0),
        ("rnn_lstm", (2, 3), "float32", 4 * (24 + 24 + 6 + 12 + 12 + 6 + 6), 360, 0),
    ],
)
def test_the_work_of_a_forward_pass(name, sizes, dtype, sol, algorithmic, flops):
    assert work_of(CASES[name], sizes, getattr(torch, dtype), False) == (sol, algorithmic, flops)


@pytest.mark.parametrize(
    ("name", "sizes", "dtype", "sol", "algorithmic", "flops"),
    [
        ("simple_element", (100,), "float32", 1600, 1600, 0),
        ("swish", (100,), "float32", 1600, 2000, 0),
        # The mask has no gradient.
        ("element_mixed", (100,), "float16", 1100 + 400 + 200 + 400, 2100 + 700, 0),
        ("batch_matmul", (2, 3, 5, 7), "float32", 2 * 568, 2 * 568 + 400, 3 * 420),
    ],
)
def test_the_work_of_both_passes(name, sizes, dtype, sol, algorithmic, flops):
    assert work_of(CASES[name], sizes, getattr(torch, dtype), True) == (sol, algorithmic, flops)


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("2:9:3", [(2,), (5,), (8,)]),
        ("4:16:pow2", [(4,), (8,), (16,)]),
        ("3:20:pow2+1", [(3,), (5,), (9,), (17,)]),
        (" 1:2:1, 7,", [(1, 7), (2, 7)]),
    ],
)
def test_input_iter(text, sizes):
    assert parse_input_iter(text) == sizes


@pytest.mark.parametrize("text", ["", "1:4", "0:4:pow2", "1:4:pow2+1", "1:4:0", "5:4:1", "1:2000000000:1"])
def test_a_bad_input_iter_is_refused(text):
    with pytest.raises(ValueError, match=r"START|never leaves|combinations"):
        parse_input_iter(text)


def test_a_cycle_has_a_hundred_different_sizes():
    cycle = cycle_of((20, 30))
    assert len(set(cycle)) == len(cycle) == 100
    assert all(10 <= rows <= 20 and 15 <= columns <= 30 for rows, columns in cycle)


@pytest.mark.parametrize("sizes", ["37", "6,19", "3,5,19", "2,5,7,6"])
def test_every_case_is_compiled_and_matches_eager(bench, sizes):
    names = [name for name, case in CASES.items() if len(case.sizes) == len(sizes.split(","))]
    status, rows = bench(f"{' '.join(names)} --engine strop --input-iter {sizes}")
    assert status == 0
    assert [(row["name"], row["failure"], row["fallback"]) for row in rows] == [
        (n, None, None) for n in names
    ]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_long_sum_that_skips_a_part_is_caught(bench, monkeypatch, dtype):
    def doubling_one_half(case, _):
        return kernel_engines.KernelEngine(lambda x: 2 * case.function(x[::2]))

    monkeypatch.setitem(kernel_engines.PREPARE, "strop", doubling_one_half)
    assert bench(f"reduce_full --engine strop --dtype {dtype} --input-iter 4000000")[0] == 1


def test_the_figures_follow_from_the_time(bench):
    _, rows = bench("softm --engine eager,torchscript --dtype float16 --device cpu1 --input-iter 4,8:16:pow2")
    assert [row["desc"] for row in rows[::3]] == [
        "eager: softmax_fwd_cpu1_float16_4_8",
        "torchscript: softmax_fwd_cpu1_float16_4_16",
    ]
    first = rows[0]
    assert first["sol"] == pytest.approx(2 * 4 * 8 * 2 / first["us"] / 1e3)
    assert first["algorithmic"] == pytest.approx(2 * first["sol"])
    assert first["share_of_peak"] == pytest.approx(first["sol"] / 10)


def test_a_backward_pass_is_no_fallback(bench):
    _, [forward, both] = bench("swish --engine strop --mode fwd,both --input-iter 40")
    assert (forward["fallback"], both["fallback"], both["failure"]) == (None, None, None)


@pytest.mark.parametrize(("engine", "status"), [("strop", 1), ("torchscript", 0)])
def test_a_wrong_kernel_gets_no_time(bench, monkeypatch, engine, status):
    def wrong_at_one_size(case, _):
        return kernel_engines.KernelEngine(lambda x: case.function(x) + (len(x) == 31))

    monkeypatch.setitem(kernel_engines.PREPARE, engine, wrong_at_one_size)
    got, [wrong, right] = bench(f"dynamic_simple --engine {engine},eager --input-iter 40")
    assert (got, wrong["us"], right["failure"]) == (status, None, None)
    assert sum(wrong["histogram"].values()) == 31


@pytest.mark.usefixtures("bench")
def test_the_graph_and_the_code_are_printed(capfd):
    assert main(f"bench kernels swish --input-iter 40 --print-ir --print-kernel {BRIEFLY}".split()) == 0
    text = capfd.readouterr().out
    assert all(part in text for part in ("= input 0", "run in parallel", "retq", "eager: swish_fwd_cpu_40"))
