"""The code cache and the tuning database, across processes."""

import contextlib
import sqlite3

import onnx
import pytest
import strop
from support import dense_layer, normal, relative_error, run_python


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
