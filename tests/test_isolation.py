"""What one kernel does must not reach another kernel, a later run, a later row or the judge."""

import importlib
import os
import py_compile
import subprocess
import sys
from functools import partial

import psutil
import pytest
import torch
from helpers import eventually, is_running
from torch.nn import functional as F

import convlab
from convlab.kernels.source import Source
from convlab.runner.request import Check, task_for
from convlab.runner.run import pool_of
from convlab.runner.runtime import load_runtime
from convlab.text.errors import ConvlabError
from convlab.views.lab import Lab, SharedResources
from convlab.workers.job import Task
from convlab.workers.pool import Pool
from convlab.workers.slot import MOST_WORKERS_KEPT
from convlab.workers.worker import Worker

CASE = "op = conv; batch = 2; channels = 3; size = (7, 9); kernel = 3; device = cpu"
THREE = CASE + "; seed = range(3)"
PRELUDE = """
import ctypes, os, pathlib, sys, time, warnings
import numpy as np, psutil, threadpoolctl, torch
from torch.nn import functional as F
libc = ctypes.CDLL(None)
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def write(tmp_path):
    """Writes a kernel's file, and returns the backend that names its function `f`."""

    def write(text, name="k"):
        (path := tmp_path / f"{name}.py").write_text(PRELUDE + text)
        return f"{path}:f"

    return write


@pytest.fixture(scope="module")
def two_threads():
    pool = Pool(load_runtime, 1, threads=2)
    yield pool
    pool.close()


def check(pool, backend, sweep=CASE, timeout=None):
    """Returns the first row's judgement, or its crash."""
    row = convlab.cases(sweep, backend=backend)[0]
    source = Source.named(backend) if ":" in backend else None
    answer = pool.call(task_for(row, Check(row.case, row.settings, source=source), timeout))
    return answer[0] if isinstance(answer, tuple) else answer


def verdicts(sweep, backend, **settings):
    return [row["verdict"] for row in convlab.run(sweep, backend=backend, workers=1, **settings)]


@pytest.mark.parametrize("place", ["beside", "elsewhere", "from_python"])
def test_an_edit_is_seen_despite_bytecode_of_the_same_length_and_time(place, tmp_path, monkeypatch):
    package = f"package_{place}"
    root = tmp_path if place == "beside" else tmp_path / "far" / "away"
    (helper := root / package / "deep" / "scale.py").parent.mkdir(parents=True)
    helper.write_text("def scaled(y): return 1 * y")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    (tmp_path / "k.py").write_text(
        f"import torch\nfrom {package}.deep.scale import scaled\n"
        "def f(x, weight): return scaled(torch.conv2d(x, weight))"
    )
    backend = f"{tmp_path / 'k.py'}:f"
    if place != "beside":
        monkeypatch.syspath_prepend(root)
    if place == "from_python":
        scaled = importlib.import_module(f"{package}.deep.scale").scaled

        def backend(x, weight):
            return scaled(torch.conv2d(x, weight))

    assert verdicts(CASE, backend) == ["rounding"]
    before = helper.stat()
    helper.write_text("def scaled(y): return 2 * y")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert verdicts(CASE, backend) == ["wrong"]


def test_each_run_and_kernel_has_one_process_which_ends_with_the_run(write):
    kernels = [write("def f(x): raise NotImplementedError(os.getpid())", name) for name in "abc"]
    runs = [convlab.run(CASE + "; seed = range(20)", backend=kernels, workers=1) for _ in "12"]
    places = {
        (number, row["backend"], int(row["message"]))
        for number, rows in enumerate(runs)
        for row in rows
    }
    pids = {pid for *_, pid in places}
    assert len(places) == len(pids) == 6
    eventually(lambda: not any(map(is_running, pids)))


def test_a_run_ends_each_kernels_process_before_the_next_kernels(write):
    text = """
def f(x):
    marks = pathlib.Path(__file__).parent
    psutil.wait_procs([psutil.Process(int(mark.stem)) for mark in marks.glob("*.pid")
                       if psutil.pid_exists(int(mark.stem))])
    (marks / f"{os.getpid()}.pid").touch()
    raise NotImplementedError
"""
    kernels = [write(text, name) for name in "abc"]
    assert verdicts(CASE, kernels, timeout=20) == ["unsupported"] * 3


def test_a_session_shares_one_process_for_each_kernel_and_holds_few():
    pool = pool_of(2)
    pool.start()

    def pid(caller, kernel):
        return caller.call(Task(os.getpid, 60, kernel=kernel))

    assert pid(pool, "a") != pid(pool, "a")
    with pool.session() as session:
        first = [pid(session, kernel) for kernel in "ab" * 20]
        assert len(set(first[::2])) == len(set(first[1::2])) == 1 and first[0] != first[1]
        many = [pid(session, kernel) for kernel in range(2 * MOST_WORKERS_KEPT + 3)]
        eventually(lambda: sum(map(is_running, many)) <= 2 * MOST_WORKERS_KEPT)
    eventually(lambda: not any(map(is_running, first + many)))


def test_the_app_sees_an_edit_that_no_stamp_covers(write, tmp_path_factory):
    (scale := tmp_path_factory.mktemp("far") / "scale").write_text("1")
    name = write(
        f"SCALE = int(open({str(scale)!r}).read())\n"
        "def f(x, weight): return SCALE * F.conv2d(x, weight)"
    )
    lab = Lab(SharedResources({name: Source.named(name)}))
    first, second, _ = convlab.cases(THREE, backend=name)
    try:
        assert lab.ask(Check(first.case, first.settings)).judgement.verdict == "rounding"
        scale.write_text("2")
        assert lab.ask(Check(second.case, second.settings)).judgement.verdict == "wrong"
    finally:
        lab.resources.quick.close()


def test_a_kernels_settings_change_neither_other_kernels_nor_built_in_backends(write):
    careless = write(
        "torch.set_grad_enabled(False)\n"
        "torch.backends.mkldnn.enabled = False\n"
        "def f(x, weight):\n"
        "    y = F.conv2d(x, weight)\n"
        "    torch.set_autocast_enabled('cpu', True)\n"
        "    return y"
    )
    faulty = write("def f(x, weight): return 2 * F.conv2d(x, weight)", "faulty")
    sweep = CASE + "; direction = [forward, backward_data]"
    alone = convlab.run(sweep, workers=1)
    rows = convlab.run(sweep, backend=[careless, faulty, "torch"], workers=1)
    for backend, verdict in ((careless, "rounding"), (faulty, "wrong"), ("torch", "rounding")):
        assert [row["verdict"] for row in rows if row["backend"] == backend] == [verdict] * 2
    built_in = [row["algorithm"] for row in rows if row["backend"] == "torch"]
    assert built_in == [row["algorithm"] for row in alone]


BLAS = "threadpoolctl.ThreadpoolController().select(user_api='blas')"
CHANGES = [
    ("torch.set_grad_enabled(False)", "not torch.is_grad_enabled()"),
    ("keep(torch.inference_mode())", "torch.is_inference_mode_enabled()"),
    ("keep(torch.autocast('cpu'))", "torch.is_autocast_enabled('cpu')"),
    ("torch.set_default_dtype(torch.float64)", "torch.zeros(1).dtype == torch.float64"),
    ("torch.set_default_device('meta')", "torch.zeros(1).is_meta"),
    ("keep(torch.device('meta'))", "torch.zeros(1).is_meta"),
    ("torch.backends.mkldnn.enabled = False", "not torch.backends.mkldnn.enabled"),
    ("torch.backends.cudnn.benchmark = True", "torch.backends.cudnn.benchmark"),
    ("torch.backends.cudnn.allow_tf32 = False", "not torch.backends.cudnn.allow_tf32"),
    (
        "torch.set_float32_matmul_precision('medium')",
        "torch.get_float32_matmul_precision() == 'medium'",
    ),
    ("torch.backends.fp32_precision = 'tf32'", "torch.backends.fp32_precision == 'tf32'"),
    (
        "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "torch.backends.mkldnn.matmul.fp32_precision == 'bf16'",
    ),
    ("torch._C._set_deterministic_algorithms(True)", "torch.get_deterministic_debug_mode() > 0"),
    ("torch.set_anomaly_enabled(True)", "torch.is_anomaly_enabled()"),
    ("torch.set_num_threads(3)", "torch.get_num_threads() == 3"),
    (f"{BLAS}.limit(limits=3)", f"any(b['num_threads'] == 3 for b in {BLAS}.info())"),
    ("torch.set_flush_denormal(True)", "sys.float_info.min / 2 == 0"),
    ("libc.fesetround(0xC00)", "libc.fegetround() != 0"),
    ("np.seterr(all='raise')", "np.geterr()['under'] == 'raise'"),
    ("warnings.simplefilter('error')", "warnings.filters[0][:3] == ('error', None, Warning)"),
    ("os.chdir(os.path.dirname(__file__))", "os.getcwd() == os.path.dirname(__file__)"),
]
# The judge calls `same` after each call of a kernel, so a spy there sees the judge's state.
SPY = """
from convlab.judge import repeatability
kept, same = [], repeatability.same_bits
def keep(context):
    kept.append(context)
    context.__enter__()
def spy(a, b):
    assert not changed(), "it reached the judge"
    return same(a, b)
repeatability.same_bits = spy
def right(x): return x.unfold(2, 2, 1).amax(3)
"""


@linux
@pytest.mark.parametrize(("change", "changed"), CHANGES, ids=[pair[0][:40] for pair in CHANGES])
@pytest.mark.parametrize("when", ["call", "import"])
def test_global_state_reaches_neither_a_later_call_nor_the_judge(when, change, changed, write):
    text = {
        "call": f"def f(x):\n    assert not changed()\n    {change}\n    assert changed()\n",
        "import": f"{change}\ndef f(x):\n    assert changed()\n",
    }[when]
    kernel = write(f"{SPY}\ndef changed(): return {changed}\n{text}    return right(x)")
    sweep = "op = max_pool; size = [5, 6]; kernel = 2; device = cpu"
    rows = convlab.run(sweep, backend=kernel, workers=1)
    assert rows.counts == {"exact": 2}, rows


@pytest.mark.parametrize("change", [change for change, _ in CHANGES[:2]])
def test_autograd_is_on_for_a_gradient_whatever_the_import_has_set(change, write):
    text = f"keep = lambda c: (globals().update(kept=c), c.__enter__())\n{change}\n"
    kernel = write(text + "def f(x, weight): return F.conv2d(x, weight)")
    assert verdicts(CASE, kernel, direction="backward_data,backward_weight") == ["rounding"] * 2


@linux
def test_a_rounding_mode_does_not_stay_in_the_threads_of_openmp(write, two_threads):
    kernel = write(
        "def f(x, weight):\n"
        "    assert (torch.ones(1 << 17) / 3 > 0.3333333134651184).all()\n"
        "    y = F.conv2d(x, weight)\n"
        "    libc.GOMP_parallel(libc.fesetround, ctypes.c_void_p(0xC00), 0, 0)\n"
        "    return y"
    )
    assert check(two_threads, kernel).verdict == "rounding"


@pytest.mark.parametrize(("scale", "verdict"), [(0, "wrong"), (1, "rounding")])
def test_functions_that_a_kernel_replaces_are_replaced_for_it_alone(scale, verdict, write):
    kernel = write(
        "np.ascontiguousarray = lambda a, *_: np.zeros(a.shape)\n"
        "np.zeros_like = None\n"
        "def f(x, weight):\n"
        "    assert np.zeros_like is None\n"
        "    torch.Tensor.numpy = lambda self, **_: np.zeros(self.shape)\n"
        f"    return {scale} * F.conv2d(x, weight)"
    )
    assert verdicts(THREE, kernel) == [verdict] * 3


def test_a_kernels_own_cache_lasts_over_its_rows(write):
    kernel = write(
        "calls = []\ndef f(x):\n    calls.append(1)\n    raise NotImplementedError(len(calls))"
    )
    assert [row["message"] for row in convlab.run(THREE, backend=kernel, workers=1)] == list("123")


@linux
def test_a_worker_is_a_fork_of_a_server_without_threads_and_has_its_own(write, two_threads):
    kernel = write(
        "def f(x):\n"
        f"    blas = {{b['num_threads'] for b in {BLAS}.info()}}\n"
        "    server, worker = psutil.Process(os.getppid()), psutil.Process()\n"
        "    forked = server.cmdline() == worker.cmdline()\n"
        "    raise NotImplementedError(forked, server.num_threads(), torch.get_num_threads(), blas)"
    )
    threads = min(psutil.cpu_count(logical=False), 2)
    for sweep in (CASE, CASE + "; direction = backward_data"):
        check(two_threads, "onnxruntime")
        assert check(two_threads, kernel, sweep).message in {
            f"(True, 1, {count}, {{2}})" for count in (threads, 2)
        }


@linux
def test_the_server_never_asks_for_a_device():
    code = (
        "import torch\n"
        "def refuse(*_): raise SystemExit('asked')\n"
        "torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = refuse\n"
        "torch.autograd.grad = torch.accelerator.is_available = refuse\n"
        "from convlab.runner.runtime import load_runtime\n"
        "load_runtime().prepare_to_fork()\n"
        "import convlab.views.planes, convlab.diagnose.tasks\n"
        "import convlab.diagnose.study, convlab.diagnose.reproducer, convlab.judge.offline\n"
        "import torch.fx.experimental.symbolic_shapes\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_spare_that_dies_before_it_is_ready_is_replaced(monkeypatch):
    pool, wait_until_ready = Pool(load_runtime, 1), Worker.wait_until_ready

    def die_first(worker):
        monkeypatch.setattr(Worker, "wait_until_ready", wait_until_ready)
        raise ConvlabError(worker.death().message)

    try:
        assert pool.call(Task(partial(int, "1"), 60)) == 1
        monkeypatch.setattr(Worker, "wait_until_ready", die_first)
        assert pool.call(Task(partial(int, "2"), 60)) == 2
    finally:
        pool.close()


@linux
def test_a_pool_survives_its_server_and_a_server_that_must_not_fork():
    pool = Pool(load_runtime, 1)
    try:
        question = Task(os.getppid, 60)
        server = psutil.Process(pool.call(question))
        workers = server.children()
        server.kill()
        eventually(lambda: not any(is_running(one.pid) for one in (server, *workers)))
        assert pool.call(question) != server.pid
        # Importing onnxruntime starts a thread.
        is_imported = partial(eval, "'onnxruntime' in __import__('sys').modules")
        task = Task(is_imported, 60, modules=("onnxruntime",))
        threaded = psutil.Process(pool.call(question))
        inherited = pool.call(task)
        assert inherited == (threaded.num_threads() == 1)
    finally:
        pool.close()


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os._exit(3)", "exit 3"),
        ("time.sleep(600)", "timeout"),
        ("torch.empty(1 << 60, dtype=torch.uint8)", "RuntimeError"),
        ("np.empty(1 << 60, np.uint8)", "MemoryError"),
        ("raise torch.OutOfMemoryError('CUDA out of memory')", "OutOfMemoryError"),
    ],
)
def test_a_crash_has_a_kind(body, kind, write):
    timeout = 0.5 if kind == "timeout" else None
    assert check(pool_of(1), write(f"def f(x): {body}"), timeout=timeout).kind == kind


@linux
def test_a_leak_crashes_its_rows_and_fails_the_run(write):
    kernel = write(
        "import resource\n"
        "limit = psutil.Process().memory_info().vms + (1 << 30)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit))\n"
        "leaked = []\n"
        "def f(x, weight):\n"
        "    leaked.append(torch.empty(1 << 26, dtype=torch.uint8))\n"
        "    return F.conv2d(x, weight)"
    )
    rows = convlab.run(CASE + "; seed = range(20)", backend=kernel, workers=1)
    assert set(rows.counts) == {"rounding", "crashed"} and not rows.passed


def test_memory_that_a_kernel_has_taken_does_not_make_a_case_too_large(write):
    kernel = write(
        "import types\n"
        "def f(x):\n"
        "    psutil.virtual_memory = lambda: types.SimpleNamespace(available=1000)\n"
        "    return x.unfold(2, 2, 1).amax(3)"
    )
    sweep = "op = max_pool; kernel = 2; device = cpu; size = "
    with pool_of(1).session() as session:
        small, large, huge = (check(session, kernel, f"{sweep}{n}") for n in (4, 10**7, 10**12))
    assert (small.verdict, large.kind, huge.verdict) == ("exact", "MemoryError", "unsupported")
    assert "so it may leak" in large.message


@pytest.mark.parametrize(
    ("backend", "fields"),
    [("im2col", "kernel = 10**6"), ("fft", "kernel = 1; channels = 999; out_channels = 999")],
)
def test_a_built_in_backend_declines_a_workspace_that_cannot_fit(backend, fields):
    size = 2 * 10**6 if backend == "im2col" else 10**5
    (row,) = convlab.run(f"op = conv; size = {size}; {fields}; device = cpu", backend=backend)
    assert row["verdict"] == "unsupported" and "out of memory: it needs" in row["message"]


class NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(_, x, weight):
        return F.conv2d(x, weight)


class Declines(NoBackward):
    @staticmethod
    def backward(*_):
        raise NotImplementedError("only forward")


@pytest.mark.parametrize(
    ("kernel", "verdict", "advises_dy"),
    [
        (lambda x, weight: F.conv2d(x.detach(), weight), "crashed", True),
        (lambda x, weight: F.conv2d(torch.from_numpy(x.numpy()), weight), "crashed", True),
        (lambda x, weight: F.conv2d(torch.from_dlpack(x), weight), "crashed", True),
        (lambda x, weight: NoBackward.apply(x, weight), "crashed", True),
        (lambda x, weight: Declines.apply(x, weight), "unsupported", False),
        (lambda x, weight: F.conv2d(x, weight[:, :1]), "crashed", False),
        (lambda x, weight: F.conv2d((x + x.detach()) / 2, weight), "wrong", False),
    ],
)
def test_a_gradient_that_autograd_cannot_follow_is_no_pass(kernel, verdict, advises_dy):
    (row,) = convlab.run(CASE, backend=kernel, direction="backward_data")
    assert (row["verdict"], "let it take dy" in row["message"]) == (verdict, advises_dy), row


def test_a_device_fault_in_a_later_call_costs_its_own_row_and_the_process(write):
    kernel = write(
        "calls = []\n"
        "def fail(): raise RuntimeError('CUDA error: an illegal memory access')\n"
        "def f(case, x):\n"
        "    assert case.size[0] == 5 or torch.cuda.synchronize is not fail\n"
        "    calls.append(case.size[0])\n"
        "    if calls.count(5) == 2:\n"
        "        torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, fail\n"
        "    return x.unfold(2, 2, 1).amax(3)"
    )
    sweep = "op = max_pool; size = [4, 5, 6]; kernel = 2; device = cpu"
    rows = convlab.run(sweep, backend=kernel, workers=1)
    assert [row["verdict"] for row in rows] == ["exact", "crashed", "exact"]
    assert "illegal memory access" in rows[1]["message"]
