"""`strop db`, and the formats that it reads."""

import codecs
import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import strop
from strop._cli.main import main
from support import convolutions, records


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STROP_CACHE_DIR", str(folder))
        return folder, strop.compile(convolutions(), tune=strop.Tuning(num_trials=60)).explain()


@pytest.fixture
def exported(tuned, capfd):
    assert main(["db", "export", "--work-dir", str(tuned[0])]) == 0
    return capfd.readouterr().out


@pytest.fixture
def import_(tmp_path, capfd):
    def run(data):
        (tmp_path / "records.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
        return main(["db", "import", str(tmp_path / "records.jsonl")]), capfd.readouterr().err

    return run


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n \r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: (codecs.BOM_UTF8 + text.encode()) * 2,
        lambda text: "\r".join(reversed(text.splitlines())),
    ],
)
def test_exported_records_import_whole(change, tuned, exported, import_):
    assert import_(change(exported)) == (0, "")
    assert records() == records(tuned[0])
    assert strop.compile(convolutions()).explain() == tuned[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda line: line[:-9], "cut off"),
        (lambda line: line.replace('"strop":1', '"strop":2'), "upgrade strop"),
        (lambda line: line.replace('"threads":', '"threads":-'), '"threads" must be a whole number'),
        (lambda line: line.replace('"seconds"', '"secs"'), 'no "seconds"'),
        (lambda line: json.dumps(json.loads(line) | {"outcome": "won"}), '"outcome" must be one of'),
        (lambda line: line.replace("x86", "\udcff"), "not UTF-8"),
        (lambda _: '{"a":' * 100_000, "nested"),
        (lambda _: '{"input": ["llvm", "conv2d_NCHWc.x86", [], {}], "config": {}}', "TVM"),
        (lambda _: '{"i": [["[]", "llvm"], [[], []]], "r": [[0.1], 0, 1, 1], "v": "v0.6"}', "TVM"),
        (lambda _: '[0,[[[["GetBlock",[],["root","main"],["b0"]]],[]],[0.1],{},[]]]', "TVM"),
    ],
)
def test_a_bad_line_is_reported_by_its_number_and_changes_nothing(change, message, exported, import_):
    lines = exported.splitlines()
    assert import_(lines[0])[0] == 0
    before = records()
    status, errors = import_("\r\n".join([*lines[:3], "", change(lines[3])]).encode(errors="surrogateescape"))
    assert (status, records()) == (1, before)
    assert "line 5: " in errors
    assert message in errors


def test_a_tvm_log_is_no_database(tmp_path):
    (tmp_path / "log.json").write_text('{"input": ["llvm", "dense_pack.x86", [], {}], "config": {}}')
    with pytest.raises(strop.InputError, match="TVM tuning log"):
        strop.compile(convolutions(), tune=1, database=tmp_path / "log.json")


@pytest.mark.parametrize("change", [{"processor": "'; DROP TABLE records"}, {"generator": 999}])
def test_records_from_elsewhere_are_kept_and_skipped(change, exported, import_, strop_json):
    untuned = strop.compile(convolutions()).explain()
    import_("\n".join(json.dumps(json.loads(line) | change) for line in exported.splitlines()))
    assert strop.compile(convolutions()).explain() == untuned
    assert not any(kernel["applies_here"] for kernel in strop_json("db", "list")["kernels"])
    assert strop_json("db", "prune") == {"removed": 0, "kept": len(exported.splitlines())}
    assert strop_json("db", "prune", "--foreign")["kept"] == 0


def test_merging_twice_adds_once_and_pruning_keeps_the_choices(tuned, strop_json):
    count = len(records(tuned[0]))
    assert [strop_json("db", "merge", tuned[0])["added"] for _ in range(2)] == [count, 0]
    assert 0 < strop_json("db", "prune", "--keep", 1)["kept"] < count / 2
    assert strop.compile(convolutions()).explain() == tuned[1]


def test_the_stored_samples_open_whole(tmp_path, import_):
    stored = Path(__file__).parents[1] / "stored"
    text = (stored / "records1.jsonl").read_text()
    expected = list(map(json.loads, text.splitlines()))
    assert len(expected) == 8
    assert records(shutil.copy(stored / "database2.db", tmp_path)) == expected
    assert import_(text) == (0, "")
    assert records() == expected


def test_a_database_of_format_1_is_read_as_it_is_and_migrated_by_a_writer(tmp_path, strop_json):
    path = tmp_path / "old.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("""PRAGMA application_id = 0x73747270; PRAGMA user_version = 1;
            CREATE TABLE winners (kernel, processor, isa, threads, generator, schedule, seconds, description);
            INSERT INTO winners VALUES ('ab', 'cpu', 'x86-64', 2, 1, 'loops row_block=2048', 0.5, 'a map')""")
    before = path.read_bytes()
    [record] = records(path)
    assert (record["schedule"], record["seconds"], path.read_bytes()) == ("loops row_block=2048", 0.5, before)
    strop.compile(convolutions(), tune=strop.Tuning(num_trials=1), database=path)
    assert records(path)[0] == record


@pytest.mark.usefixtures("cache")
def test_a_database_that_is_not_there_is_not_made(tmp_path, capfd):
    assert main(["db", "merge", str(tmp_path / "typo.db")]) == 1
    assert "no such tuning database" in capfd.readouterr().err
    assert main(["db", "export"]) == 0
    assert (capfd.readouterr().out, list(tmp_path.iterdir())) == ("", [])
