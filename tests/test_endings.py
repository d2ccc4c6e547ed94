"""However a command ends, its status is true and nothing that a kernel started is left running."""

import os
import signal
import subprocess
import sys

import pytest
from helpers import cli, eventually, is_running

import convlab
from convlab.runner.runtime import load_runtime
from convlab.workers import launch

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")

POOLS = "op = max_pool; size = range(4, 8); kernel = 2; device = cpu"
KERNELS = """
import ctypes, os, pathlib, subprocess, sys, time
def parent(case, x):
    if case.size[0] == 6 and not (mark := pathlib.Path(__file__).with_name("pids")).exists():
        # Only a fork server can find a child that has left the worker's process group.
        leaves = sys.platform == "linux" and "CONVLAB_START_METHOD" not in os.environ
        children = [subprocess.Popen(["sleep", "600"], start_new_session=s) for s in (False, leaves)]
        mark.with_suffix(".new").write_text(" ".join(str(c.pid) for c in children) + f" {os.getpid()}")
        mark.with_suffix(".new").rename(mark)
    return x.unfold(2, 2, 1).amax(3)

def stuck(case, x):
    y = parent(case, x)
    if case.size[0] == 6: time.sleep(600)
    return y

def dies(case, x):
    if case.size[0] == 7: ctypes.string_at(0)
    return parent(case, x)
"""


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


def assert_all_end(kernels):
    pids = [int(pid) for pid in kernels.with_name("pids").read_text().split()]
    assert len(pids) == 3
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(
    ("stop", "status", "method"),
    [
        ("SIGTERM", 143, {}),
        ("SIGHUP", 129, {}),
        ("SIGINT", 130, {"CONVLAB_START_METHOD": "spawn"}),
        ("SIGKILL", -9, {}),
        ("SIGKILL", -9, {"CONVLAB_START_METHOD": "spawn"}),
    ],
)
def test_a_signal_ends_a_kernels_children_and_keeps_the_rows(stop, status, method, kernels):
    out = kernels.with_name("out.jsonl")
    arguments = ["run", POOLS, "--backend", f"{kernels}:stuck", "--out", out, "--workers", "1"]
    process = subprocess.Popen(
        [sys.executable, "-m", "convlab", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | method,
        start_new_session=True,
    )
    try:
        eventually(lambda: out.exists() and out.read_text().count("\n") == 2)
        eventually(kernels.with_name("pids").exists)
        # A terminal signals the whole process group, which the workers must be outside of.
        os.killpg(process.pid, signal.Signals[stop])
        printed = process.communicate(timeout=100)[1]
    finally:
        process.kill()
    assert process.returncode == status
    assert stop == "SIGKILL" or "Interrupted after 2 rows: 2 exact" in printed
    assert out.read_text().count('"exact"') == out.read_text().count("\n") == 2
    assert_all_end(kernels)


def test_a_kernels_children_end_with_a_run_in_python(kernels):
    assert convlab.run(POOLS, backend=f"{kernels}:parent").counts == {"exact": 4}
    assert_all_end(kernels)


def test_spawned_workers_give_the_same_verdicts(kernels):
    arguments = ["run", POOLS, "--backend", f"{kernels}:dies", "--workers", "1"]
    done = cli(*arguments, env=os.environ | {"CONVLAB_START_METHOD": "spawn"})
    assert done.returncode == 1 and "3 exact, 1 crashed" in done.stdout and "SIGSEGV" in done.stdout
    assert_all_end(kernels)


def test_on_windows_a_worker_is_spawned_out_of_reach_of_ctrl_c(monkeypatch):
    def popen(_, **options):
        raise RuntimeError(options["creationflags"], options["start_new_session"])

    with monkeypatch.context() as patch, pytest.raises(RuntimeError) as raised:
        patch.setattr(launch, "sys", type("sys", (), {"platform": "win32", "executable": "python"}))
        patch.setattr(subprocess, "Popen", popen)
        launch.Launcher(load_runtime, 1).start()
    assert raised.value.args == (0x200, False)  # CREATE_NEW_PROCESS_GROUP


@pytest.mark.parametrize(
    ("arguments", "unbuffered", "status"),
    [
        (["run", POOLS, "--backend", "fault_shifted"], "", 1),
        (["run", POOLS], "1", 0),
        (["hunt", "--backend", "fft", "--dtype", "float16", "--count", "2"], "1", 1),
        (["cases", "op = max_pool; size = range(1, 999); kernel = 2"], "", 0),
        (["cases", "no-such-preset"], "", 2),
        (["cases", "no-such-preset"], "1", 2),
        (["diff", "--no-such-flag"], "", 2),
        (["--help"], "", 0),
    ],
)
def test_a_closed_pipe_does_not_change_the_exit_status(arguments, unbuffered, status):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [sys.executable, "-m", "convlab", *arguments]
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        assert subprocess.call(command, stdout=pipe, stderr=pipe, env=environment) == status


def test_output_takes_characters_that_its_encoding_lacks():
    done = cli("winograd", 2, 3, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="utf-8")
    assert done.returncode == 0
    with pytest.raises(UnicodeEncodeError):
        done.stdout.encode("cp1252")
