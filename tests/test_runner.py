import csv
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import psutil
import pytest
from helpers import cli, cli_here

import convlab
from convlab import ConvlabError
from convlab.diagnose.tasks import Reproduce, Study
from convlab.problem.row import RESULT_COLUMNS
from convlab.runner.plan import Options, Plan
from convlab.runner.request import Dump
from convlab.runner.result_files.reading import read_results
from convlab.runner.run import pool_of
from convlab.sweeps.sweep import Sweep
from convlab.views.lab import Memo
from convlab.workers.job import Task

POOLS = "op = max_pool; size = range(4, 12); kernel = 2"
KERNELS = """
import ctypes, os, pathlib, sys, time
from torch.nn import functional as F

def moody(case, x):
    size = case.size[0]
    if size == 5: raise ZeroDivisionError("my own error")
    if size == 6: ctypes.string_at(0)
    if size == 7: time.sleep(600)
    if size == 8: sys.exit(3)
    while size == 9: print("chatter")
    if size == 10: raise NotImplementedError("too long for me")
    return F.max_pool1d(x, 2, 1)

def once(x):
    mark = pathlib.Path(__file__).with_name("died")
    if not mark.exists():
        mark.touch()
        os._exit(9)
    return F.max_pool1d(x, 2, 1)

def orphan(case, x):
    if case.size[0] == 5:
        if not os.fork():
            os.setsid()
            while not pathlib.Path(__file__).with_name("go").exists(): time.sleep(0.1)
        os._exit(7)
    if case.size[0] == 6 and not os.fork(): sys.exit(0)
    return F.max_pool1d(x, 2, 1)

def slow(x):
    time.sleep(0.02)
    return F.max_pool1d(x, 2, 1)

def rare(case, x):
    if case.size[0] == 300: ctypes.string_at(0)
    return F.max_pool1d(x, 2, 1)

def stuck(case, x):
    if case.size[0] > 6 and not pathlib.Path(__file__).with_name("go").exists(): time.sleep(600)
    return F.max_pool1d(x, 2, 1)
"""


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


def test_a_kernel_that_raises_dies_hangs_or_chatters_costs_only_its_rows(kernels):
    rows = convlab.run(POOLS, backend=f"{kernels}:moody", timeout=2)
    assert [row["verdict"] for row in rows] == ["exact", *["crashed"] * 5, "unsupported", "exact"]
    words = [
        "",
        "my own error",
        "SIGSEGV",
        "timed out after 2 s",
        "SystemExit: 3",
        "timed out",
        "too long",
        "",
    ]
    assert all(word in row["message"] for word, row in zip(words, rows, strict=True))
    assert 'kernels.py", line 7, in moody' in rows[1]["message"]
    assert "convlab/" not in rows[1]["message"]


def test_a_death_that_does_not_repeat_is_reported_as_that(kernels):
    (row,) = convlab.run("op = max_pool; size = 4; kernel = 2", backend=f"{kernels}:once")
    assert row["verdict"] == "crashed"
    assert "did not repeat in a fresh worker, where the verdict was exact" in row["message"]


def test_a_kernels_children_neither_hide_its_death_nor_answer_for_it(kernels):
    try:
        rows = convlab.run(POOLS, backend=f"{kernels}:orphan")
    finally:
        kernels.with_name("go").touch()
    assert [row["verdict"] for row in rows] == ["exact", "crashed", *["exact"] * 6]
    assert "exited with status 7" in rows[1]["message"]


@pytest.mark.slow
def test_time_spent_suspended_is_no_timeout(kernels):
    out = kernels.with_name("out.jsonl")
    arguments = ["run", POOLS, "--seed", "0,1,2", "--backend", f"{kernels}:slow", "--timeout", "1"]
    process = subprocess.Popen([sys.executable, "-m", "convlab", *arguments, "--out", out])
    while not out.exists() and process.poll() is None:
        time.sleep(0.02)
    everyone = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for one in everyone:
        one.suspend()
    time.sleep(1.5)
    for one in everyone:
        one.resume()
        time.sleep(0.05)
    assert process.wait(60) == 0


def test_a_death_among_many_quick_rows_is_pinned_on_its_row(kernels):
    rows = convlab.run("op = max_pool; size = range(2, 600); kernel = 2", backend=f"{kernels}:rare")
    assert [row["size"] for row in rows if row["verdict"] != "exact"] == [[300]]


def test_messages_longer_than_a_pipe_arrive_whole():
    data = os.urandom(3_000_000)
    assert pool_of(None).call(Task(partial(bytes, data), 60)) == data


def test_a_long_row_is_started_first_and_short_ones_keep_their_order():
    plan = Plan(Sweep("op = max_pool; size = [4, 6, 5, 10**7, 7]; kernel = 2"))
    job = plan.job(lambda _: None, Options())
    batches = iter(lambda: job.take(2), [])
    assert [task.number for batch in batches for task in batch] == [3, 0, 1, 2, 4]


def test_a_case_too_large_for_memory_is_one_clear_row():
    rows = convlab.run("op = max_pool; size = [10**12, 4]; kernel = 2")
    assert [row["verdict"] for row in rows] == ["unsupported", "exact"]
    assert "out of memory: it needs 8 TB" in rows[0]["message"]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_a_result_file_is_in_order_and_can_be_run_again(suffix, tmp_path):
    sweep = (
        "op = [conv, avg_pool]; n = range(3, 30); size = (n, 4); kernel = 3; padding = ((1, -1), 0); "
        'label = ["=1+1", "\'-x, \\"y\\"", "007"]; dtype = float16'
    )
    results = convlab.run(sweep, out=(path := tmp_path / f"out{suffix}"))
    assert list(read_results(path.read_bytes(), "")) == results.rows
    assert [row["row"] for row in results] == list(range(162))
    assert set(RESULT_COLUMNS) < set(results.to_frame().columns)

    def essence(rows):
        return [(row.case, row.settings, row.label, row.vars) for row in rows]

    assert essence(convlab.cases(path)) == essence(convlab.cases(sweep))
    if suffix == ".csv":
        assert next(csv.DictReader(path.open()))["label"] == "'=1+1"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("suffix", [".jsonl", pytest.param(".csv", marks=pytest.mark.slow)])
def test_a_stopped_run_keeps_its_rows_leaves_no_worker_and_resumes(stop, suffix, kernels):
    out = kernels.with_name(f"out{suffix}")
    arguments = ["run", POOLS, "--backend", f"{kernels}:stuck", "--out", str(out), "--workers", "1"]
    process = subprocess.Popen([sys.executable, "-m", "convlab", *arguments])
    deadline = time.monotonic() + 100
    while not out.exists() or out.read_text().count("exact") < 3:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    process.wait(30)
    assert workers
    alive = psutil.wait_procs(workers, 3)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    before = list(read_results(out.read_bytes(), ""))
    with out.open("a") as file:
        file.write('{"row":3,"op' if suffix == ".jsonl" else "3,max_p")
    kernels.with_name("go").touch()
    assert cli(*arguments, "--resume").returncode == 0
    after = list(read_results(out.read_bytes(), ""))
    assert after[:3] == before and [row["row"] for row in after] == list(range(8))


def test_an_earlier_file_survives_a_run_that_fails_to_start(kernels):
    convlab.run(POOLS, out=(out := kernels.with_name("out.jsonl")))
    before = out.read_bytes()
    with pytest.raises(ConvlabError, match=r"has no function mody\. Did you mean moody"):
        convlab.run(POOLS, out=out, backend=f"{kernels}:mody")
    with pytest.raises(ConvlabError, match="is not that of this sweep"):
        convlab.run(POOLS, out=out, resume=True, seed=1)
    assert out.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_full_disk_leaves_whole_rows(tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    done = cli("run", POOLS, "--out", out := tmp_path / "out.jsonl", preexec_fn=limit)
    assert done.returncode == 2 and "--resume does the rest" in done.stderr
    assert 0 < len([json.loads(line) for line in out.open()]) < 8


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run", POOLS, "--expect-algorithm", "max_pool1d"], 0, "8 rows: 8 exact"),
        (["run", POOLS, "--expect-algorithm", "winograd"], 1, "8 did not run winograd"),
        (["run", POOLS, "--backend", "fault_partial_tile"], 1, "6 wrong"),
        (["run", POOLS, "--backend", "fft"], 1, "nothing could be checked"),
        (["run", POOLS, "--shard", "2/3"], 0, "3 rows"),
        (["run", "op=conv;size=9;kernel=3", "--backend", "fault_half_sum"], 0, "1 imprecise"),
        (
            ["run", "op=conv;size=9;kernel=3", "--backend", "fault_half_sum", "--strict"],
            1,
            "imprecise",
        ),
        (["run", "megengine-poling"], 2, "Did you mean megengine-pooling?"),
        (["run", POOLS, "--dtype", "int4"], 2, "dtype must be one of"),
        (["run", POOLS, "--out", "missing/out.csv"], 2, "cannot write"),
        (["cases", POOLS, "--dtype", "float16"], 0, '"dtype":"float16","output_shape":[1,1,3]}'),
        (
            ["link", "megengine-pooling", "--base", "http://a:1/"],
            0,
            "http://a:1/sweep?v=1&sweep=megengine-pooling",
        ),
    ],
)
@pytest.mark.parametrize("is_own_process", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_command_line(arguments, status, words, is_own_process, capsys):
    if is_own_process:
        done = cli(*arguments)
        code, out, err = done.returncode, done.stdout, done.stderr
    else:
        code, out, err = cli_here(capsys, *arguments)
    assert (code, words in out + err, "Traceback" in err) == (status, True, False), out + err


def test_a_script_with_no_main_guard_can_run_its_own_kernel(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import convlab\n"
        f"print(convlab.run({POOLS!r}, backend=lambda x: x.unfold(2, 2, 1).amax(3)).counts)\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "{'exact': 8}\n"


def test_results_do_not_overwrite_their_own_sweep(tmp_path):
    (path := tmp_path / "rows.csv").write_text("op,size,kernel\nconv,8,3\n")
    with pytest.raises(ConvlabError, match="the sweep's own file"):
        convlab.run(path, out=path)


def test_a_memo_computes_simultaneous_requests_once_and_keeps_an_oversized_value():
    evicted, calls = [], []
    memo = Memo(10, len, evicted.append)

    def oversized():
        calls.append("large" in memo.computing)
        time.sleep(0.1)
        return [0] * 99

    memo.fetch("small", lambda: [1])
    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(lambda _: memo.fetch("large", oversized), range(4))
    assert calls == [True] and all(other is first for other in others) and evicted == [[1]]
    memo.fetch("next", lambda: [2])
    assert evicted == [[1], first] and not memo.computing


@pytest.mark.parametrize("request_type", [Dump, Study, Reproduce])
def test_the_modules_that_a_request_preloads_exist(request_type):
    assert request_type.preload and all(map(find_spec, request_type.preload))
