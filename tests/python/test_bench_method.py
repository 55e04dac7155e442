"""The parts of `strop bench` that need no engine: checks, statistics and CSV."""

import csv
import threading

import numpy as np
import pytest
import strop
from strop._cli.bench.check import check
from strop._cli.bench.turns import Callers, median_interval, speedup
from strop._csv import CsvLog
from support import normal


def changed(array, position, value):
    copy = array.copy()
    copy[position] = value
    return copy


X = normal(1000)


@pytest.mark.parametrize(
    ("got", "expected", "allclose", "cosine"),
    [
        (X * 1.00001, X, True, True),
        (changed(X, 7, X[7] + 0.01), X, False, True),
        (X * 2, X, False, True),
        (X[::-1] * 1e-9, X * 1e-9, False, False),
        (changed(X, 7, np.nan), X, False, False),
        (changed(X, 7, np.nan), changed(X, 7, np.nan), True, True),
        (changed(X, 7, np.inf), changed(X, 7, -np.inf), False, False),
        (X * 0, X, False, False),
        (X, X * 0, False, False),
        (X.reshape(1, -1), X, False, False),
        (np.array([10**9 + 1]), np.array([10**9]), False, True),
        ((X * 1.002).astype(np.float16), X.astype(np.float16), True, True),
        (X[:0], X[:0], True, True),
    ],
)
def test_each_metric(got, expected, allclose, cosine):
    verdicts = [check([X, got], [X, expected], metric) for metric in ("allclose", "cosine")]
    assert [verdict.complaint is None for verdict in verdicts] == [allclose, cosine]


def test_a_mismatch_has_a_histogram():
    verdict = check([np.array([1, 1, 1.01, np.nan])], [np.ones(4, np.float32)])
    assert verdict.complaint == "output 0 is off by more than 0.0001 in 2 of 4 elements"
    counts = {name: count for name, count in verdict.histogram.items() if count}
    assert counts == {"0 to 1e-06": 2, "0.001 to 0.01": 1, "1 or more": 1}


@pytest.mark.parametrize(("count", "ends"), [(5, None), (6, (1, 6)), (10, (2, 9)), (30, (10, 21))])
def test_the_interval_has_the_ranks_of_the_sign_test(count, ends):
    assert median_interval(range(count, 0, -1)) == ends


def test_the_interval_holds_the_true_ratio_while_the_machine_drifts():
    random, held, widths = np.random.default_rng(0), 0, []
    for _ in range(2000):
        drift = random.uniform(1, 2, 30)
        _, (low, high) = speedup(*(drift * scale * random.lognormal(0, 0.1, 30) for scale in (1, 1.5)))
        held += low <= 1.5 <= high
        widths.append(high / low)
    assert held >= 0.95 * 2000
    assert np.median(widths) < 1.2


def test_callers_call_at_once_and_each_from_its_own_thread():
    all_inside = threading.Barrier(3, timeout=20)

    def new_call():
        own = threading.get_ident()
        return lambda: (all_inside.wait(), own == threading.get_ident())

    callers = Callers(new_call, 3)
    assert sorted(callers.each(lambda call: call())) == [(0, True), (1, True), (2, True)]
    assert len(callers.turn(0).latencies) == 3


@pytest.mark.parametrize("before", [b"", b"a,b\r\n", b"\xef\xbb\xbfa,b", b'"B", A ,mine\n', b"a,b\r"])
def test_rows_are_added_to_a_csv_as_people_save_it(tmp_path, before):
    (tmp_path / "log").write_bytes(before)
    for name in ("=1+1", "@x, y"):
        CsvLog(str(tmp_path / "log"), ["a", "b"]).append([{"a": name, "b": -1.5}])
    assert (tmp_path / "log").read_bytes().startswith(before)
    with open(tmp_path / "log", encoding="utf-8-sig", newline="") as file:
        rows = [{key.strip().lower(): cell for key, cell in row.items()} for row in csv.DictReader(file)]
    assert [(row["a"], row["b"]) for row in rows] == [("'=1+1", "-1.5"), ("'@x, y", "-1.5")]


@pytest.mark.parametrize(
    ("before", "cause"),
    [(b"a;b\n", "not separated by commas"), (b"a,c\n", "no column 'b'"), ("a,b".encode("utf-16"), "UTF-16")],
)
def test_another_csv_is_refused_and_kept(tmp_path, before, cause):
    (tmp_path / "log").write_bytes(before)
    with pytest.raises(strop.Error, match=cause):
        CsvLog(str(tmp_path / "log"), ["a", "b"])
    assert (tmp_path / "log").read_bytes() == before
