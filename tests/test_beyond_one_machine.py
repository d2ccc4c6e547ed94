import json
import subprocess
import sys
import threading
import time

import psutil
import pytest
from distributed import Client, LocalCluster
from helpers import cli, eventually, is_running

import convlab
from convlab.sweeps.sweep import Sweep
from convlab.views.lab import Lab, SweepParams

SWEEP = "op = max_pool; size = range(4, 64); kernel = 2; device = cpu"
DASK_WORKER = [sys.executable, "-m", "distributed.cli.dask_worker"]
DASK_WORKER += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
SLOW = """
import time
def kernel(case, x):
    time.sleep(0.01)
    return x.unfold(2, 2, 1).amax(3) * (case.size[0] != 9)
"""


def timeless(path):
    return [json.loads(line) | {"time_ms": 0} for line in path.open()]


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_rows(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    run = ["run", SWEEP, "--backend", f"{tmp_path / 'slow.py'}:kernel", "--out"]
    local, remote = tmp_path / "local.jsonl", tmp_path / "remote.jsonl"
    assert cli(*run, local).returncode == 1
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        address = cluster.scheduler_address
        workers = [psutil.Popen([*DASK_WORKER, address], stderr=subprocess.DEVNULL) for _ in "12"]
        try:
            client.wait_for_workers(2, timeout=60)
            process = subprocess.Popen(
                [sys.executable, "-m", "convlab", *run, remote, "--cluster", address]
            )
            while not remote.exists() and process.poll() is None:
                time.sleep(0.01)
            assert process.poll() is None
            workers[0].kill()
            assert process.wait(100) == 1
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert timeless(remote) == timeless(local)


def test_a_cluster_isolates_runs_and_says_when_every_worker_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("convlab.workers.cluster._RETURN_SECONDS", 0.5)
    (tmp_path / "k.py").write_text(
        "import os, time\n"
        "def pid(x): raise NotImplementedError(os.getpid())\n"
        "def other(x): pid(x)\n"
        "def stuck(case, x):\n"
        # Either of the first two batches may start first, so none hangs until one has finished.
        "    written = os.path.exists(os.path.join(os.path.dirname(__file__), 'out.jsonl'))\n"
        "    if case.size[0] > 200 and written: time.sleep(600)\n"
        "    return x.unfold(2, 2, 1).amax(3)\n"
    )
    pid, other, stuck = (f"{tmp_path / 'k.py'}:{name}" for name in ("pid", "other", "stuck"))
    out = tmp_path / "out.jsonl"
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        worker = psutil.Popen([*DASK_WORKER, address], stderr=subprocess.DEVNULL)
        try:
            runs = [convlab.run(SWEEP, backend=[pid, other], cluster=address) for _ in "12"]
            pids = {int(row["message"]) for rows in runs for row in rows}
            assert len(pids) >= 4
            for rows in runs:
                assert len({(row["backend"], row["message"]) for row in rows}) == len(
                    {row["message"] for row in rows}
                )
            eventually(lambda: not any(map(is_running, pids)))

            threading.Thread(target=lambda: (eventually(out.exists), worker.kill())).start()
            with pytest.raises(convlab.ConvlabError, match="every Dask worker was lost"):
                sweep = "op = max_pool; size = range(4, 1000); kernel = 2"
                convlab.run(sweep, backend=stuck, cluster=address, out=out)
        finally:
            worker.kill()
            worker.wait()
    assert {row["verdict"] for row in timeless(out)} == {"exact"}


@pytest.mark.slow
def test_shards_cover_the_sweep_once(tmp_path):
    for shard in "123":
        cli("run", SWEEP, "--shard", f"{shard}/3", "--out", tmp_path / f"{shard}.jsonl")
    assert sorted(row["row"] for path in tmp_path.glob("*") for row in timeless(path)) == list(
        range(60)
    )


def test_diff(tmp_path):
    a, b, c = tmp_path / "a.jsonl", tmp_path / "b.csv", tmp_path / "c.csv"
    for path, backend in ((a, "torch"), (b, "torch_native"), (c, "fault_partial_tile")):
        convlab.run(SWEEP, backend=backend, out=path)
    same, other = cli("diff", a, b), cli("diff", a, c)
    assert (same.returncode, other.returncode) == (0, 1)
    assert "Of 60 runs in both, 45 changed verdict; 45 exact → wrong." in other.stdout
    assert "torch 2." in same.stdout and "device CPU" in same.stdout
    c.write_text("op,size,kernel\nconv,8,3\n")
    assert "is no result file" in cli("diff", a, c).stderr


def test_a_heavy_sweep_neither_starves_nor_cancels_another_visitors():
    lab = Lab()
    heavy = lab.sweep_table(
        Sweep("op = avg_pool; size = (3000, 3000); kernel = 15; seed = range(999)")
    )
    heavy.start(lab.resources.sweeps)
    try:
        heavy.watch("first")
        assert lab.results(SweepParams(SWEEP)).done == 60
        assert lab.sweep_table(Sweep(heavy.plan.sweep.source)) is heavy
        heavy.watch("first")
        heavy.stop_for("second")
        assert heavy.running
    finally:
        heavy.stop_for("first")
    assert not heavy.running
