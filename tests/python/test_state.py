"""Writes that cost what they write, and buffers that last from call to call."""

import concurrent.futures
import copy
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import strop
import torch
from support import either_way, in_own_process, megabytes, normal, onnx_model, strictly

pytestmark = pytest.mark.usefixtures("inference")


def by_index(cache, at, row):
    cache.index_copy_(2, at, row)
    return cache[:, :, 3].sum(1)


def by_slice(cache, at, row):
    cache[:, :, 7:8] = row
    return row * 2


def by_layer(cache, at, row):
    for layer in range(2):
        cache[layer, :, at] = row[layer] + cache[layer - 1, :, at]
    return cache[1, 0, at]


def through_a_reshape(cache, at, row):
    cache.view(-1, 64)[at] = row[0, 0]
    return row + 1


def after_a_read(cache, at, row):
    old = cache[:, :, at] * 2
    cache[:, :, at] += row
    cache[0, 0, 0] = cache[0, 0, 1]
    return old + cache[:, :, at]


WRITES = [by_index, by_slice, by_layer, through_a_reshape, after_a_read]


@either_way
@pytest.mark.parametrize("write", WRITES)
def test_a_write_gives_eagers_values(write, compile_):
    cache, at, row = torch.randn(2, 3, 16, 64), torch.tensor([5]), torch.randn(2, 3, 1, 64)
    expected, before = cache.clone(), cache.clone()
    fast = compile_(write, (cache, at, row), strict=True, verify=True)
    assert torch.equal(cache, before)
    for position in (at, at - 4):
        torch.testing.assert_close(fast(cache, position, row), write(expected, position, row))
        torch.testing.assert_close(cache, expected)


@in_own_process
def test_a_write_leaves_the_rest_of_a_cache_untouched():
    """Its pages take no memory until something writes to them."""
    at, row = torch.tensor([5]), torch.randn(2, 3, 1, 64)
    for write in WRITES:
        fast, cache = strictly(write), torch.empty(2, 3, 1 << 19, 64)
        before = megabytes()
        with torch.no_grad():
            fast(cache, at, row)
        assert megabytes("VmHWM") - before < 400, write  # of 800


def test_a_bad_index_spoils_nothing():
    def write(cache, table, token, at):
        cache.index_copy_(0, at, table[token])

    cache, table, fast = torch.ones(8, 4), torch.randn(5, 4), strictly(write)
    for token, at in ((1, 8), (5, 2)):
        with pytest.raises(IndexError):
            fast(cache, table, torch.tensor([token]), torch.tensor([at]))
        assert torch.equal(cache, torch.ones(8, 4))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("bad", [-1, 37, 2**40])
def test_a_bad_index_among_others_writes_nothing_of_its_own(axis, bad):
    fast = strictly(lambda sums, at, values: sums.scatter_add_(axis, at, values))
    sums, at, values = torch.zeros(37, 37), torch.randint(1, 37, (37, 37)), torch.ones(37, 37)
    at[20, 19], values[20, 19] = bad, 1000
    with pytest.raises(IndexError):
        fast(sums, at, values)
    assert sums.max() < 1000


def test_a_lazy_copy_of_a_written_tensor_keeps_its_values():
    cache, at, row = torch.zeros(2, 3, 16, 64), torch.tensor([5]), torch.ones(2, 3, 1, 64)
    twin = torch._lazy_clone(cache)
    strictly(by_index)(cache, at, row)
    assert (cache.sum(), twin.sum()) == (row.sum(), 0)


class Stream(torch.nn.Module):
    """A ring of its last inputs, a count, and two buffers that change places."""

    def __init__(self, rows=4):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)
        for name, value in {"ring": torch.zeros(rows, 8), "a": torch.ones(8), "b": torch.zeros(8)}.items():
            self.register_buffer(name, value)
        self.register_buffer("count", torch.tensor([0]))

    def forward(self, x):
        self.ring.index_copy_(0, self.count % len(self.ring), self.layer(x)[None])
        self.count += 1
        a = self.a.clone()
        self.a.copy_(self.b)
        self.b.copy_(a)
        return self.ring[:4].sum(0) + self.a, self.count.clone()


@pytest.mark.parametrize("is_loaded", [False, True])
def test_each_session_has_its_own_state_and_can_reset_it(is_loaded, tmp_path):
    model = Stream()
    fast = strop.compile(model, (torch.zeros(8),))
    fast(torch.ones(8))
    fast.save(tmp_path / "model.strop")  # with the buffers as they first were
    first = strop.load(tmp_path / "model.strop") if is_loaded else fast.session()
    second = first.session()
    twins = {first: copy.deepcopy(model), second: copy.deepcopy(model)}
    for session in (first, first, second, first, first, first, second):
        x = torch.randn(8)
        torch.testing.assert_close(session(x), twins[session](x))
    first.reset()
    torch.testing.assert_close(first(x), copy.deepcopy(model)(x))
    torch.testing.assert_close(second(x), twins[second](x))
    assert model.count == 0


def test_a_stored_artifact_of_the_second_format_keeps_its_state():
    """It adds x[4] to half of a buffer that starts as ones, and gives twice that, for x86-64 and aarch64."""
    loaded, x = strop.load(Path(__file__).parents[1] / "stored/artifact2.strop"), np.arange(4, dtype="f")
    np.testing.assert_array_equal([loaded(x), loaded(x)], [1 + 2 * x, 0.5 + 3 * x])


@in_own_process
def test_threads_forks_and_many_calls_of_a_stateful_artifact():
    import tempfile

    x = torch.ones(8)
    with tempfile.TemporaryDirectory() as folder:
        strop.compile(Stream(1 << 16), (x,)).save(f"{folder}/model.strop")
        loaded = strop.load(f"{folder}/model.strop")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: int(loaded(x)[1]), range(400))) == list(range(1, 401))
        running = [pool.submit(loaded, x) for _ in range(200)]
        if (child := os.fork()) == 0:
            loaded.reset()
            os._exit(int(loaded(x)[1]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert int(loaded(x)[1]) == 401 + len(running)
    before = megabytes()
    for _ in range(300):
        session = loaded.session()
        for _ in range(20):
            session(x)
    assert megabytes() - before < 20


@in_own_process
def test_ctrl_c_ends_a_loop_and_leaves_the_state_whole():
    import tempfile

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"

    class Endless(Stream):
        def forward(self, x):
            (y,) = torch.while_loop(lambda y: y.sum() < 0, lambda y: (y - 1,), (x.clone(),))
            return super().forward(y)

    with tempfile.TemporaryDirectory() as folder:
        fast = strop.compile(Endless(), (torch.ones(8),))
        fast.save(f"{folder}/model.strop")
        for model in (fast, strop.load(f"{folder}/model.strop")):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                model(-torch.ones(8))
            assert model(torch.ones(8))[1] == 1


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[:2]])
def test_written_buffers_that_share_memory_are_refused_by_name(alias):
    class Shared(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(4))
            self.register_buffer("part", alias(self.whole))

        def forward(self, x):
            self.whole.add_(x)
            return self.part * 2

    with pytest.raises(strop.UnsupportedError, match="'whole' and 'part' share memory"):
        strop.compile(Shared(), (torch.ones(4),))


def bound_in_place(model, feeds, shared):
    """`shared` gives an output for some of the inputs. Returns the other outputs."""
    session = strop.onnx.InferenceSession(model.SerializeToString())
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    others = [output.name for output in session.get_outputs() if output.name not in shared.values()]
    for name in others:
        binding.bind_output(name)
    for name, output in shared.items():
        binding.bind_ortvalue_output(output, strop.onnx.OrtValue.ortvalue_from_numpy(feeds[name]))
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[: len(others)] if others else []


@in_own_process
def test_tensor_scatter_updates_a_bound_cache_in_place():
    text = "(float[1, 2, n, 64] past, float[1, 2, 1, 64] row, int64[1] at) => (float[1, 2, n, 64] present) {"
    model = onnx_model(text + "present = TensorScatter(past, row, at) }", opset=24)
    past, row, before = np.zeros((1, 2, 1 << 20, 64), "f"), normal(1, 2, 1, 64), megabytes()
    bound_in_place(model, {"past": past, "row": row, "at": np.array([9])}, {"past": "present"})
    assert megabytes("VmHWM") - before < 250  # of 512
    np.testing.assert_array_equal(past[:, :, 8:11], np.concatenate([0 * row, row, 0 * row], 2))


def test_bound_outputs_that_are_still_read_wait_for_their_readers():
    model = onnx_model(
        """(float[6] a, float[6] b, float[6] c) => (float[6] x, float[6] y, float[6] z, float[1, n] w) {
        x = Identity(b) y = Identity(a) z = CumSum<reverse = 1>(c, zero) found = NonZero(z)
        w = Gather(c, found)
    }""",
        zero=np.array(0),
    )
    feeds = {name: normal(6, seed=seed) for seed, name in enumerate("abc")}
    a, b, c = (x.copy() for x in feeds.values())
    (w,) = bound_in_place(model, feeds, {"a": "x", "b": "y", "c": "z"})
    np.testing.assert_allclose([*feeds.values(), w[0]], [b, a, np.cumsum(c[::-1])[::-1], c], atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_grouped_query_attention_shares_its_past_and_present(dtype):
    import onnx

    name = {np.float32: "float", np.float16: "float16"}[dtype]
    model = onnx_model(f"""({name}[2, 1, 32] q, {name}[2, 1, 16] k, {name}[2, 1, 16] v,
        {name}[2, 1, 12, 16] keys, {name}[2, 1, 12, 16] values, int32[2] last, int32 total)
        => ({name}[2, 1, 32] y, {name}[2, 1, 12, 16] new_keys, {name}[2, 1, 12, 16] new_values) {{
        y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            q, k, v, keys, values, last, total)
    }}""")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    shapes = {
        "q": (2, 1, 32),
        "k": (2, 1, 16),
        "v": (2, 1, 16),
        "keys": (2, 1, 12, 16),
        "values": (2, 1, 12, 16),
    }
    feeds = {key: normal(*shape, seed=len(key)).astype(dtype) for key, shape in shapes.items()}
    feeds |= {"last": np.array([2, 5], np.int32), "total": np.array(6, np.int32)}
    feeds["keys"][0, 0, 3:] = feeds["values"][0, 0, 3:] = np.nan
    y, keys, values = strop.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)
    (got,) = bound_in_place(model, feeds, {"keys": "new_keys", "values": "new_values"})
    np.testing.assert_allclose(got, y, atol=2e-3)
    for shared, apart in ((feeds["keys"], keys), (feeds["values"], values)):
        np.testing.assert_array_equal(
            [*shared[0, 0, :3], *shared[1, 0, :6]], [*apart[0, 0, :3], *apart[1, 0, :6]]
        )
        assert np.isnan(shared[0, 0, 3:]).all()
