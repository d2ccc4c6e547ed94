"""Result files and scripts: what is resumed, and that no file of the user's is lost."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import cli_here

import convlab
from convlab import ConvlabError
from convlab.runner.plan import Options, Plan, with_flags
from convlab.runner.result_files.reading import read_results
from convlab.runner.result_files.writing import ResultWriter
from convlab.runner.versions import installed_versions
from convlab.sweeps.sweep import Sweep
from convlab.workers.job import Crash, Job

POOLS = "op = max_pool; size = [4, 5, 6]; kernel = 2"
ONE = "op = max_pool; size = 4; kernel = 2"
both_formats = pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
pytestmark = pytest.mark.filterwarnings("error:Running")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names_here():
    return sorted(path.name for path in Path().iterdir())


def stored(path):
    """The rows as a user's own program would read them."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".csv":
            return list(csv.DictReader(file))
        return [json.loads(line) for line in file if line[0] != "#"]


def store(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            (writer := csv.DictWriter(file, rows[0])).writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def outdate(path):
    version = installed_versions()["torch"].encode()
    path.write_bytes(path.read_bytes().replace(version, b"1.0"))


def test_resume_runs_an_edited_kernel_again(tmp_path, capsys):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops" / "scale.py").write_text("SCALE = 1")
    (tmp_path / "k.py").write_text(
        "from ops.scale import SCALE\ndef f(x): return SCALE * x.unfold(2, 2, 1).amax(3)"
    )
    command = (
        "run",
        POOLS,
        "--backend",
        "torch,k.py:f",
        "--workers",
        1,
        "--out",
        "o.csv",
        "--resume",
    )
    assert cli_here(capsys, *command)[0] == 0
    before = stored(tmp_path / "o.csv")
    assert cli_here(capsys, *command)[::2] == (0, "") and stored(tmp_path / "o.csv") == before
    (tmp_path / "ops" / "scale.py").write_text("SCALE = -1")
    status, out, errors = cli_here(capsys, *command)
    assert (status, errors) == (
        1,
        "Running 3 rows of o.csv again: the kernel's code has changed.\n",
    )
    after = stored(tmp_path / "o.csv")
    assert "6 rows: 3 exact, 3 wrong" in out and after[::2] == before[::2]
    assert [row["verdict"] for row in after] == ["exact", "wrong"] * 3


def test_resume_runs_a_changed_function_and_rows_with_no_fingerprint_again(tmp_path):
    def scaled(scale):
        return lambda x: scale * x.unfold(2, 2, 1).amax(3)

    run = {"out": (out := tmp_path / "out.jsonl"), "resume": True}
    assert convlab.run(ONE, backend=scaled(1), **run).rows == stored(out)
    assert convlab.run(ONE, backend=scaled(1), **run).passed
    with pytest.warns(UserWarning, match="the kernel's code has changed"):
        assert convlab.run(ONE, backend=scaled(2), **run).counts == {"wrong": 1}
    store(
        out, [row | {"verdict": "exact", "versions": installed_versions()} for row in stored(out)]
    )
    with pytest.warns(UserWarning, match="no fingerprint"):
        assert convlab.run(ONE, backend=scaled(2), **run).counts == {"wrong": 1}


def test_the_row_of_a_dead_worker_has_the_versions_of_any_other():
    def kernel(x):
        return x.unfold(2, 2, 1).amax(3)

    (alive,), dead = convlab.run(ONE, backend=kernel), []
    job = Plan(*with_flags(ONE, {"backend": kernel})).job(dead.append, Options())
    (task,) = job.take(1)
    job.deliver(task.number, Crash("it died", "SIGSEGV"))
    assert dead[0]["versions"] == {k: v for k, v in alive["versions"].items() if k != "device"}
    assert "kernel" in dead[0]["versions"]


@both_formats
def test_resume_keeps_what_the_user_added_even_to_rows_that_are_run_again(name, tmp_path):
    convlab.run(POOLS + '; label = "mine"', out=(out := tmp_path / name))
    added = {"label": "renamed", "vars.ticket": "=A1*2", "My notes": 'é, "b"\nc'}
    store(out, [row | added for row in stored(out)[:2]])
    edited = stored(out)
    assert len(convlab.run(POOLS + '; label = "mine"', out=out, resume=True)) == 3
    assert stored(out)[:2] == edited and stored(out)[2]["label"] == "mine"
    outdate(out)
    with pytest.warns(UserWarning, match=r"Running 3 rows .* torch was 1\.0"):
        convlab.run(POOLS, out=out, resume=True)
    assert [added.items() <= row.items() for row in stored(out)] == [True, True, False]
    assert installed_versions()["torch"] in str(stored(out)[0]["versions"])


@both_formats
def test_outdated_rows_stay_until_they_are_replaced(name, tmp_path):
    (record, *_) = convlab.run(POOLS, out=(out := tmp_path / name))
    store(out, [row | {"vars.note": "keep"} for row in stored(out)])
    with pytest.raises(ConvlabError, match="stop"), ResultWriter(out, Plan(Sweep(POOLS))) as file:
        file.resume()
        file.append(record | {"verdict": "wrong"})
        raise ConvlabError("stop")
    assert [row["vars.note"] for row in stored(out)] == ["keep"] * 4
    assert convlab.run(POOLS, out=out, resume=True).counts == {"wrong": 1, "exact": 2}
    assert [row["vars.note"] for row in stored(out)] == ["keep"] * 3


def test_resume_keeps_a_spreadsheets_form_and_comments(tmp_path):
    convlab.run(POOLS, out=(out := tmp_path / "out.csv"))
    with out.open(newline="") as file:
        csv.writer(text := io.StringIO(), delimiter=";").writerows(list(csv.reader(file))[:3])
    out.write_bytes(saved := f"\ufeffMy results\r\n{text.getvalue()}".encode()[:-2])
    convlab.run(POOLS, out=out, resume=True)
    assert out.read_bytes().startswith(saved + b"\r\n2;max_pool;")
    convlab.run(POOLS, out=(out := tmp_path / "out.jsonl"))
    first, second, _ = out.read_text().splitlines()
    out.write_text(saved := f"# on the old driver\n{first}\n# slow!\n{second}")
    convlab.run(POOLS, out=out, resume=True)
    assert out.read_text().startswith(saved + '\n{"row":2,')


@both_formats
def test_a_file_cut_at_any_byte_resumes_with_its_whole_rows(name, tmp_path):
    sweep = 'op = max_pool; size = [4, 5]; kernel = 2; label = "é"'
    plan, out, ends = Plan(Sweep(sweep)), tmp_path / name, []
    records = [row | {"message": 'One, "two"}\n1,max_pool\n'} for row in convlab.run(sweep)]
    with ResultWriter(out, plan) as file:
        for record in records:
            file.append(record)
            ends.append(len(out.read_bytes().rstrip()))
    whole = out.read_bytes()
    for length in range(len(whole) + 1):
        out.write_bytes(whole[:length])
        with ResultWriter(out, plan) as file:
            kept = file.resume()
            assert len(kept) == sum(end <= length for end in ends), whole[:length]
            for record in records[len(kept) :]:
                file.append(record)
        assert out.read_bytes() == whole


@both_formats
@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        *(b"my only notes", b"name,phone", b"1,2,3", b'{"a": 1}', b"# a comment", b"[]", b"\xe9"),
        *(b'{"row":0,"op":"conv","ba', b"row,op,kernel", b"op,size,kernel\nconv,8,3", b'"open'),
    ],
)
def test_resume_refuses_a_foreign_file(name, text, ending, tmp_path):
    (out := tmp_path / name).write_bytes(text + ending)
    with pytest.raises(ConvlabError, match=r"cannot resume: .* left as it is"):
        convlab.run(POOLS, out=out, resume=True)
    assert out.read_bytes() == text + ending and names_here() == [name]


@both_formats
def test_resume_does_not_take_a_last_note_for_a_cut_row(name, tmp_path):
    convlab.run(POOLS, out=(out := tmp_path / name))
    out.write_bytes(before := out.read_bytes() + b"ask about row 2")
    with pytest.raises(ConvlabError, match="cannot resume"):
        convlab.run(POOLS, out=out, resume=True)
    assert out.read_bytes() == before


def test_a_second_run_on_one_file_is_refused_under_any_name(tmp_path):
    (record,) = convlab.run(ONE)

    def refused(name):
        with ThreadPoolExecutor() as threads, pytest.raises(ConvlabError, match="another run is"):
            threads.submit(convlab.run, POOLS, out=name).result()

    Path("soft.csv").symlink_to("out.csv")
    with ResultWriter("out.csv", Plan(Sweep(ONE))) as file:
        for name in ("out.csv", "soft.csv", tmp_path / ".." / tmp_path.name / "out.csv"):
            refused(name)
        file.append(record)
        os.link("out.csv", "hard.csv")
        refused("hard.csv")
    assert names_here() == ["hard.csv", "out.csv", "soft.csv"]
    convlab.run(POOLS, out="out.csv")
    assert [len(stored(tmp_path / name)) for name in ("out.csv", "hard.csv")] == [3, 1]


def test_the_lock_dies_with_its_process():
    code = (
        "from convlab.runner.run import *; from convlab.sweeps.sweep import Sweep\n"
        f"with ResultWriter('out.csv', Plan(Sweep({ONE!r}))): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(ConvlabError, match="another run is writing"):
            convlab.run(ONE, out="out.csv", resume=True)
        holder.kill()
    assert convlab.run(ONE, out="out.csv", resume=True) and names_here() == ["out.csv"]


def test_a_file_that_is_edited_during_the_run_is_not_garbled(tmp_path):
    records, out = convlab.run(POOLS).rows[::-1], tmp_path / "out.jsonl"
    with ResultWriter(out, Plan(Sweep(POOLS))) as file:
        for record in records:
            file.append(record)
        out.write_text("# mine\n" + out.read_text())
    assert list(read_results(out.read_bytes(), "")) == records


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("target", ["batch", "shapes", "k.py", "aid.py"])
def test_results_do_not_overwrite_an_input_under_another_name(link, target, tmp_path):
    texts = {"batch": "--batch=shapes", "shapes": "ic1iw4kw2", "k.py": "import aid", "aid.py": "1"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    link(target, "out.csv")
    with pytest.raises(ConvlabError, match=r"would overwrite the \w+'s own file"):
        convlab.run("batch", backend="k.py:f", out="out.csv")
    assert (tmp_path / target).read_text() == texts[target]


@pytest.mark.parametrize("target", ["dump/rows.jsonl", "dump/0000/main/x.npy"])
def test_compare_does_not_overwrite_its_dump(target, capsys):
    cli_here(capsys, "dump", ONE, "dump")
    os.link(target, "out.jsonl")
    status, _, errors = cli_here(capsys, "compare", "dump", "--out", "out.jsonl")
    assert status == 2 and "would overwrite" in errors


@pytest.mark.parametrize("command", ["explain", "hunt"])
@pytest.mark.parametrize("script", ["k.py", "aid.py", "my.sweep", "link.py", "empty.py", "no/s.py"])
def test_a_script_overwrites_no_file_of_the_users(command, script, tmp_path, capsys):
    texts = {"k.py": "import aid", "aid.py": "A = 1", "my.sweep": ONE, "empty.py": ""}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    os.link("k.py", "link.py")
    status, out, errors = cli_here(
        capsys, command, "my.sweep", "--backend", "k:f", "--script", script
    )
    assert (status, out) == (2, "") and script in errors
    assert {name: (tmp_path / name).read_text() for name in texts} == texts


def test_a_script_replaces_an_earlier_one_until_it_is_edited(tmp_path, capsys):
    command = (
        "explain",
        "op = conv; size = 3; kernel = 2",
        "--script",
        script := tmp_path / "s.py",
    )
    for dtype in ("float32", "float64"):
        assert cli_here(capsys, *command, "--backend", "fault_last_tap", "--dtype", dtype)[0] == 1
        assert f"torch.{dtype}" in script.read_text()
    text = script.read_text()
    assert "the kernel's own file" in cli_here(capsys, *command, "--backend", "s.py:kernel")[2]
    for edited in (text + "# mine\n", text.replace("float64", "float16")):
        script.write_text(edited)
        assert cli_here(capsys, *command, "--backend", "fault_last_tap")[0] == 2
        assert script.read_text() == edited


@pytest.mark.parametrize("command", ["run", "explain", "hunt", "compare"])
def test_an_interrupted_command_says_what_it_had_finished(command, capsys, monkeypatch):
    arguments = [POOLS]
    if command == "compare":
        cli_here(capsys, "dump", POOLS, *(arguments := ["dump"]))
    wait, waits = Job.wait, []

    def interrupted(job):
        wait(job)
        waits.append(job)
        # A hunt counts its rows a round at a time.
        if command != "hunt" or len(waits) > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Job, "wait", interrupted)
    status, out, errors = cli_here(capsys, command, *arguments)
    assert (status, out) == (130, "") and re.search(r"Interrupted after [34] rows: [34] ", errors)


@both_formats
def test_a_column_that_the_user_added_does_not_stop_a_result_file_from_being_read(name, capsys):
    convlab.run(POOLS, out=(out := Path(name)))
    store(out, [row | {"My notes": "seen"} for row in stored(out)])
    for command in (("diff", out, out), ("explain", out), ("run", out)):
        assert cli_here(capsys, *command)[0] == 0


def test_a_misspelled_column_is_refused_in_a_file_of_cases():
    with pytest.raises(ConvlabError, match=r"line 2: the column .strid. is no field"):
        convlab.cases("op,size,kernel,strid,verdict\nmax_pool,4,2,1,exact\n")


@both_formats
def test_an_error_in_a_result_file_names_its_line_once(name):
    convlab.run(ONE, out=(out := Path(name)))
    store(out, [row | {"operator": "conv"} for row in stored(out)])
    with pytest.raises(ConvlabError, match=rf"^{name}, line \d: two columns set op$"):
        list(read_results(out.read_bytes(), name))
