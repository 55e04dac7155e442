"""The code cache and the tuning database, across processes."""

import contextlib
import ctypes
import os
import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import strop
from strop import _core
from support import dense_layer, many_kernels, normal, relative_error, run_python

pytestmark = pytest.mark.usefixtures("cache")


def test_a_cold_start_needs_no_compiler_and_a_warm_one_no_llvm(cache, tmp_path):
    onnx.save(dense_layer()[0], tmp_path / "m.onnx")
    code = """
        import sys, numpy, strop
        total = strop.compile(sys.argv[1])(numpy.ones((2, 24), "f")).sum()
        print("libstrop_llvm" in open("/proc/self/maps").read(), strop.stats().cache_hits, total)
    """
    environment = {"PATH": "", "STROP_CACHE_DIR": str(cache)}
    cold, warm = (run_python(code, tmp_path / "m.onnx", env=environment).split() for _ in range(2))
    assert (cold[:2], warm[:2]) == (["True", "0"], ["False", "1"])
    assert cold[2] == warm[2]


def test_a_damaged_entry_is_compiled_again(cache):
    model, reference = dense_layer()
    strop.compile(model)
    for entry in (cache / "code").iterdir():
        entry.write_bytes(entry.read_bytes()[:-200] + bytes(200))
    hits = strop.stats().cache_hits
    assert relative_error(strop.compile(model)(normal(2, 24)), reference(normal(2, 24))) < 1e-6
    assert strop.stats().cache_hits == hits
    strop.compile(model)
    assert strop.stats().cache_hits == hits + 1


def test_a_cache_that_cannot_be_written_is_a_warning(cache):
    cache.write_text("a file where the folder should be")
    with pytest.warns(strop.StropWarning, match="not cached"):
        assert strop.compile(dense_layer()[0])(normal(2, 24)).shape == (2, 40)


def run_tuned(tmp_path, model, **options):
    """In a process of its own. Returns the sum of the results, and the warnings."""
    path = tmp_path / f"{os.urandom(4).hex()}.onnx"
    onnx.save(model, path)
    code = """
        import sys, warnings, numpy, strop
        with warnings.catch_warnings(record=True) as caught:
            fast = strop.compile(sys.argv[1], tune=0.5)
        print(fast(numpy.ones((4, 8), "f")).sum(), *(warning.message for warning in caught), sep="\\n")
    """
    total, *warnings = run_python(code, path, **options).splitlines()
    return pytest.approx(float(total), 1e-4), warnings


def obey_permissions():
    drop_capability, override_permissions = 24, 1
    assert os.geteuid() != 0 or ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0) == 0


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("fault", ["read-only", "full", "noise", "folders"])
def test_a_faulty_cache_folder_is_a_warning_at_most(cache, tmp_path, fault, is_warm):
    expected, _ = run_tuned(tmp_path, many_kernels(3))
    for path in [*cache.glob("code/*"), cache / "tuning.db"]:
        if fault == "noise":
            path.write_bytes(normal(path.stat().st_size // 4 if is_warm else 9).tobytes())
        elif fault == "folders" or not is_warm:
            path.unlink()
        if fault == "folders" and path.suffix == ".code":
            path.mkdir()
    if fault == "read-only":
        for path in [cache, *cache.rglob("*")]:
            path.chmod(0o555)
    before = (cache / "tuning.db").read_bytes() if fault == "noise" else None
    hindrance = {"read-only": obey_permissions, "full": fill_the_disk}.get(fault)
    total, warnings = run_tuned(tmp_path, many_kernels(3), preexec_fn=hindrance)
    assert total == expected.expected
    assert warnings
    assert all(str(cache) in warning for warning in warnings)
    assert all(path.suffix == ".code" for path in cache.glob("code/*"))
    assert before is None or (cache / "tuning.db").read_bytes() == before


def test_eight_processes_fill_one_cache(cache, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: run_tuned(tmp_path, many_kernels(20)), range(8)))
    expected = strop.compile(many_kernels(20), opt_level=0)(normal(4, 8) * 0 + 1).sum()
    assert results == [(expected, [])] * 8
    assert all(path.suffix == ".code" for path in cache.glob("code/*"))


def test_the_code_cache_keeps_what_was_used_last_within_its_bound(cache, monkeypatch):
    monkeypatch.setenv("STROP_CACHE_MB", "1")
    model = dense_layer()[0]
    strop.compile(model)
    for number in range(3):
        (cache / f"code/{number:032x}.code").write_bytes(bytes(400_000))
    (cache / "code/notes.txt").write_text("someone else's")
    strop.compile(model)
    strop.compile(many_kernels(1))
    assert sum(path.stat().st_size for path in cache.glob("code/*.code")) <= 2**20
    assert (cache / f"code/{2:032x}.code").exists()
    assert (cache / "code/notes.txt").exists()
    hits = strop.stats().cache_hits
    strop.compile(model)
    assert strop.stats().cache_hits == hits + 1


def test_the_cache_folder_without_a_home(monkeypatch):
    for name in ("STROP_CACHE_DIR", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert os.fsdecode(_core.cache_folder()) == os.path.expanduser("~") + "/.cache/strop"


def test_tuning_shows_progress_and_later_runs_use_its_winners(tmp_path, capfd):
    model, database = dense_layer()[0], tmp_path / "new folder" / "my.db"
    tuned = strop.compile(model, (normal(64, 24),), tune=1, database=database).explain()
    assert "candidates" in capfd.readouterr().err
    assert "(tuned)" in tuned
    assert strop.compile(model, (normal(64, 24),), database=database).explain() == tuned
    assert "(tuned)" not in strop.compile(model, (normal(64, 24),)).explain()


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 99", "its format is 99"), ("PRAGMA application_id = 1", "not strop's")],
)
def test_a_foreign_database_is_reported_and_left_as_it_is(tmp_path, statement, message):
    model, database = dense_layer()[0], tmp_path / "my.db"
    strop.compile(model, tune=0.2, database=database)
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.execute(statement)
    before = database.read_bytes()
    with pytest.warns(strop.StropWarning, match=message):
        strop.compile(model, database=database)
    with pytest.raises(strop.Error, match=message):
        strop.compile(model, database=database, tune=1)
    assert database.read_bytes() == before
