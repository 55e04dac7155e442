"""Files that change while a model reads them, and where external data may lie."""

import contextlib
import hashlib
import os
import resource
import signal
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
import strop
from support import dense_layer, in_own_process, normal, onnx_model, relative_error

ROWS, COLUMNS = 4200, 1024  # enough for a table to be read in its file
IDS = np.array([ROWS - 1, 0])
CHANGED = "was written to after it was loaded"


class Mapped:
    """A model that looks up rows of ones, and the file that has them at its end."""

    def __init__(self, kind, folder, nodes="y = Gather(table, ids)", output="float[n, 1024] y"):
        text = f"(int64[n] ids) => ({output}) {{ {nodes} }}"
        model = onnx_model(text, table=np.ones((ROWS, COLUMNS), np.float32))
        onnx.save(model, f"{folder}/m.onnx", save_as_external_data=True, location="table")
        self.model, self.path = strop.compile(f"{folder}/m.onnx", threads=2), f"{folder}/table"
        if kind == "artifact":
            self.path = f"{folder}/m.strop"
            self.model.save(self.path)
            self.model = strop.load(self.path)

    def write_last(self, value):
        with open(self.path, "r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(np.float32(value).tobytes())

    def is_mapped(self):
        with open("/proc/self/maps") as maps:
            return self.path in maps.read()


either_kind = pytest.mark.parametrize("kind", ["external data", "artifact"])


@contextlib.contextmanager
def meanwhile(action):
    """Another thread repeats it."""
    done = threading.Event()

    def repeat():
        while not done.wait(0.0003):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@either_kind
def test_what_leaves_the_bytes_alone_changes_nothing(kind, tmp_path):
    mapped = Mapped(kind, tmp_path)
    path = mapped.path
    for change in (
        lambda: os.utime(path),
        lambda: os.utime(path, (1, 1)),
        lambda: os.chmod(path, 0o400),
        lambda: os.rename(path, path + ".old"),
        lambda: os.unlink(path + ".old"),
    ):
        change()
        assert (mapped.model(IDS) == 1).all()
        assert mapped.is_mapped()


def write_and_restore_the_time(mapped):
    before = os.stat(mapped.path)
    mapped.write_last(2)
    os.utime(mapped.path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_and_truncate(mapped):
    os.rename(mapped.path, mapped.path + ".old")
    os.truncate(mapped.path + ".old", 0)


@either_kind
@pytest.mark.parametrize(
    "change", [lambda m: m.write_last(2), write_and_restore_the_time, rename_and_truncate]
)
def test_a_call_that_needs_a_changed_file_is_refused(kind, change, tmp_path):
    mapped = Mapped(kind, tmp_path)
    change(mapped)
    for _ in range(2):
        with pytest.raises(strop.Error, match=CHANGED):
            mapped.model(IDS)


def test_a_changed_table_is_not_saved(tmp_path):
    mapped = Mapped("external data", tmp_path)
    (tmp_path / "m.strop").write_text("older")
    write_and_restore_the_time(mapped)
    with pytest.raises(strop.Error, match=CHANGED):
        mapped.model.save(tmp_path / "m.strop")
    assert (tmp_path / "m.strop").read_text() == "older"


def test_a_store_through_an_earlier_mapping_is_noticed(tmp_path):
    table = np.memmap(Mapped("external data", tmp_path).path, np.float32, "r+")
    if subprocess.check_output(["stat", "-fc", "%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("tmpfs does not note stores through a mapping")
    table[-1] = 1
    fast = strop.compile(tmp_path / "m.onnx")
    table[-1] = 2
    with pytest.raises(strop.Error, match=CHANGED):
        fast(IDS)


@either_kind
def test_calls_go_on_while_a_file_is_touched(kind, tmp_path):
    nodes = "rows = Gather(table, ids) y = SequenceConstruct(rows, rows)"
    mapped = Mapped(kind, tmp_path, nodes, "seq(float[n, 1024]) y")
    with meanwhile(lambda: os.utime(mapped.path)):
        for _ in range(10):
            assert [(rows == 1).all() for rows in mapped.model(np.arange(ROWS))] == [True, True]


def test_a_write_that_is_undone_within_a_call_gives_no_other_result(tmp_path):
    mapped = Mapped("external data", tmp_path)
    ids = np.full(20000, ROWS - 1)

    def write_and_undo():
        mapped.write_last(2)
        mapped.write_last(1)

    with meanwhile(write_and_undo):
        for _ in range(10):
            try:
                assert (mapped.model(ids)[:, -1] == 1).all()
            except strop.Error as error:
                assert CHANGED in str(error)  # noqa: PT017 - either outcome is right


@in_own_process
def truncate_within_calls(folder):
    for kind in ("external data", "artifact"):
        os.mkdir(f"{folder}/{kind}")
        mapped = Mapped(kind, f"{folder}/{kind}")

        def allocate(shape, port, as_torch, new=strop._calls.new_output, path=mapped.path):
            os.truncate(path, 0)  # the call has checked its file, and has yet to read it
            return new(shape, port, as_torch)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(strop._calls, "new_output", allocate)
            with pytest.raises(strop.Error, match=CHANGED):
                mapped.model(np.arange(ROWS))


def test_a_file_that_is_truncated_within_a_call_gives_an_error(tmp_path):
    truncate_within_calls(folder=str(tmp_path))


def test_a_bus_error_elsewhere_still_reaches_the_earlier_handler(tmp_path):
    strop.compile(dense_layer()[0]).save(tmp_path / "m.strop")
    code = """if True:
        import mmap, os, resource, strop
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        model, file = strop.load("m.strop"), os.memfd_create("other")
        os.truncate(file, 4096)
        other = mmap.mmap(file, 4096)
        os.truncate(file, 0)
        other[0]
    """
    for flags in ([], ["-X", "faulthandler"]):
        done = subprocess.run(
            [sys.executable, *flags, "-c", code], cwd=tmp_path, capture_output=True, timeout=60
        )
        assert (done.returncode, b"Bus error" in done.stderr) == (-signal.SIGBUS, bool(flags))


@pytest.mark.parametrize("change", [os.utime, os.unlink])
def test_a_variant_is_compiled_from_files_that_were_touched_or_deleted(change, tmp_path):
    onnx.save(dense_layer()[0], tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    fast = strop.compile(tmp_path / "m.onnx")
    for name in ("m.onnx", "weights"):
        change(tmp_path / name)
    assert fast(normal(0, 24)).shape == (0, 40)


@in_own_process
def load_more_files_than_descriptors(folder):
    weights = {f"w{i}": normal(300, seed=i) for i in range(80)}
    model = onnx_model(
        f"(float[n, 300] x) => (float[n, 300] y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights
    )
    onnx.save(model, f"{folder}/m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    fast = strop.compile(f"{folder}/m.onnx")
    assert relative_error(fast(np.zeros((1, 300), np.float32))[0], sum(weights.values())) < 1e-6
    for name in weights:
        os.unlink(f"{folder}/{name}")
    assert fast(normal(0, 300)).shape == (0, 300)


def test_a_model_may_have_more_files_than_the_process_has_descriptors(tmp_path):
    load_more_files_than_descriptors(folder=str(tmp_path))


def hub_cache(root, shared):
    """The snapshot of a repository, of whose files those named are in the store that all share."""
    onnx.save(dense_layer()[0], root / "m.onnx", save_as_external_data=True, location="weights")
    repository = root / "hub/models--someone--dense"
    snapshot = repository / "snapshots/0123/onnx"
    for folder in (snapshot, repository / "blobs"):
        folder.mkdir(parents=True)
    for name in ("m.onnx", "weights"):
        digest = hashlib.sha256((root / name).read_bytes()).hexdigest()
        blob = repository / "blobs" / digest
        os.renames(root / name, root / "hub/blobs" / digest[:2] / digest if name in shared else blob)
        if name in shared:
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    return snapshot


@pytest.mark.parametrize("shared", [[], ["weights"], ["m.onnx"], ["m.onnx", "weights"]])
def test_external_data_in_a_hubs_cache(shared, tmp_path):
    snapshot, x = hub_cache(tmp_path, shared), normal(2, 24)
    for name in ("m.onnx", "weights"):
        (tmp_path / name).symlink_to(snapshot / name)
    for folder in (snapshot, tmp_path):
        assert relative_error(strop.compile(folder / "m.onnx")(x), dense_layer()[1](x)) < 1e-6


@pytest.mark.parametrize("planted", ["snapshot", "repository", "store", "folder of the store"])
@pytest.mark.parametrize("secret", ["secret", "hub/token", "hub/models--other--model/blobs/secret"])
def test_a_link_out_of_a_hubs_cache_is_refused(planted, secret, tmp_path):
    snapshot = hub_cache(tmp_path, ["weights"])
    stored, secret = (snapshot / "weights").resolve(), tmp_path / secret
    links = {
        "snapshot": snapshot / "weights",
        "repository": snapshot / os.readlink(snapshot / "weights"),
        "store": stored,
        "folder of the store": stored.parent,
    }
    secret.parent.mkdir(parents=True, exist_ok=True)
    os.rename(links[planted] if "store" in planted else stored, secret)
    links[planted].unlink(missing_ok=True)
    links[planted].symlink_to(secret)
    with pytest.raises(strop.Error, match="leaves the model's folder"):
        strop.compile(snapshot / "m.onnx")
