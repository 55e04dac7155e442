"""A compiled model follows every write to its weights, and leaves their memory where others can see it."""

import mmap

import numpy as np
import pytest
import safetensors.torch
import strop
import torch
from jit import freeze, trace
from strop._torch import weights
from strop._torch.private import address_of
from strop._torch.tensor_program import TensorProgram
from torch import nn
from torch.testing import assert_close
from torch.utils.dlpack import to_dlpack

pytestmark = pytest.mark.usefixtures("inference")


def compiled(model):
    return torch.compile(model, backend="strop", options={"strict": True})


@pytest.fixture
def work(monkeypatch):
    """Lists each time that a weight is hashed, or that a program packs its weights again."""
    done = []

    def noting(name, function):
        return lambda *args: (done.append(name), function(*args))[1]

    monkeypatch.setattr(weights, "_digest", noting("hash", weights._digest))
    monkeypatch.setattr(TensorProgram, "prepare", noting("pack", TensorProgram.prepare))
    return done


def from_safetensors(model, folder):
    safetensors.torch.save_file(model.state_dict(), folder / "weights")
    return safetensors.torch.load_file(folder / "weights")


def from_pickle(model, folder, **options):
    torch.save(model.state_dict(), folder / "weights")
    return torch.load(folder / "weights", **options)


SOURCES = {
    "own": lambda model, _: model.state_dict(),
    "pickle": from_pickle,
    "mapped pickle": lambda model, folder: from_pickle(model, folder, mmap=True),
    "safetensors": from_safetensors,
}
ALIASES = {
    "numpy": lambda weight: weight.detach().numpy(),
    "numpy of a row": lambda weight: weight.detach()[1].numpy(),
    "dlpack": lambda weight: torch.from_dlpack(weight.detach()),
    "dlpack of itself": lambda weight: torch.from_dlpack(to_dlpack(weight)),
    "slice of the storage": lambda weight: torch.empty(0).set_(weight.untyped_storage()[:64]),
}


@pytest.mark.parametrize("source", ["own", "pickle", "safetensors"])
def test_writes_through_aliases_show_whenever_those_were_taken(source, tmp_path):
    x, fast = torch.randn(3, 8), compiled(lambda model, x: model(x))
    for name, alias_of in ALIASES.items():
        for is_early in (True, False):
            model, folder = nn.Linear(8, 8), tmp_path / f"{name} {is_early}"
            folder.mkdir()
            model.load_state_dict(SOURCES[source](model, folder), assign=True)
            if not is_early:
                weights.mark_if_private([model.weight])
                fast(model, x)
            alias = alias_of(model.weight)
            weights.mark_if_private([model.weight])  # as a new graph does
            for _ in range(2):
                before = fast(model, x)
                alias += 1
                assert not torch.allclose(model(x), before), name
                assert_close(fast(model, x), model(x), msg=name)


@pytest.mark.parametrize("source", SOURCES)
def test_private_weights_are_neither_hashed_nor_packed_again(source, tmp_path, work):
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    state = SOURCES[source](model, tmp_path)
    model.load_state_dict(state, assign=True)
    held = [state, model.state_dict(), model.weight[2]]
    with torch.enable_grad():
        held.append(model(x).sum())
        held[-1].backward()
    fast = compiled(model)
    for _ in range(3):
        assert_close(fast(x), model(x))
    assert work == []
    state["weight"].add_(1)
    assert_close(fast(x), model(x))


def test_shared_weights_are_packed_only_when_they_change_and_hashed_only_while_shared(work):
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    alias, fast = model.weight.detach().numpy(), compiled(model)
    for _ in range(3):
        fast(x)
    assert set(work) == {"hash"}
    alias[3, 3] = 5
    for _ in range(3):
        assert_close(fast(x), model(x))
    assert work.count("pack") == 1
    del alias
    fast(x)
    work.clear()
    assert_close(fast(x), model(x))
    assert work == []


@pytest.mark.parametrize("kind", ["array", "r+", "c", "mmap", "other tensor"])
def test_borrowed_memory_is_never_moved(kind, tmp_path):
    model, x, path = nn.Linear(8, 8), torch.randn(3, 8), tmp_path / "weight"
    np.ones(64, "f").tofile(path)
    with path.open("rb") as file:
        memory = {
            "array": lambda: np.ones(64, "f"),
            "mmap": lambda: np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), "f"),
            "other tensor": lambda: torch.from_file(str(path), shared=False, size=64).numpy(),
        }.get(kind, lambda: np.memmap(path, "f", kind))()
    model.weight = nn.Parameter(torch.from_numpy(memory).view(8, 8))
    fast = compiled(model)
    fast(x)
    assert address_of(model.weight) == memory.ctypes.data
    memory[5] = 9
    assert_close(fast(x), model(x))


def test_a_mapped_table_is_read_in_place(tmp_path, work):
    rows, ids = np.memmap(tmp_path / "table", "f", "w+", shape=(50, 8)), torch.tensor([4, 7])
    model = nn.Sequential(nn.Embedding.from_pretrained(torch.from_numpy(rows)), nn.Linear(8, 8))
    fast = compiled(model)
    fast(ids)
    rows[4], model[0].weight[7] = 2, 3
    assert_close(fast(ids), model(ids))
    assert work == []
    assert np.fromfile(tmp_path / "table", "f").sum() == 40


def test_a_lazy_clone_hides_no_write():
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    fast, clones = compiled(model), []
    for _ in range(3):
        fast(x)
        model.weight.data.add_(1)
        clones.append(model.weight._lazy_clone())
        assert_close(fast(x), model(x))
    model.weight.untyped_storage().fill_(0)
    assert_close(fast(x), model(x))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["traced", "frozen", "aliased"])
def test_torchscript_has_live_weights_too(kind, work):
    model, x = nn.Linear(8, 8).eval(), torch.randn(3, 8)
    traced = trace(model, (x,))
    script = freeze(traced) if kind == "frozen" else traced
    alias = torch.from_dlpack(to_dlpack(model.weight)) if kind == "aliased" else model.weight
    with strop.enable(strict=True):
        for _ in range(3):
            script(x)
        assert ("hash" in work) == (kind == "aliased")
        alias += 1
        if kind != "frozen":
            assert_close(script(x), model(x))
