"""Kernels in C and C++: from source, from a library and through a command."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli_here, judge

import convlab
from convlab import ConvlabError
from convlab.backends._load import load
from convlab.judge.verdict import PASSING
from convlab.kernels.c import HEADER
from convlab.kernels.source import Source
from convlab.kernels.starters import FILE_NAMES, starter

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
EXAMPLE = Path(__file__).parents[1] / "examples" / "nhwc_conv.c"
CASE = "op = conv; batch = 2; channels = 4; out_channels = 10; size = (5, 7); "
CASE += "kernel = 3; padding = 1; bias = true; layout = channels_last"


def edited(folder, old="", new="", name="conv.c"):
    text = EXAMPLE.read_text()
    assert old in text
    (path := folder / name).write_text(text.replace(old, new) if old else text)
    return path


def verdicts(backend, sweep=CASE):
    kernel = load(Source.named(backend))
    return [judge(row.case, row.settings, kernel) for row in convlab.cases(sweep)]


def build(*arguments):
    subprocess.run(
        ["cc", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{HEADER.parent}", *arguments], check=True
    )


def test_the_example_is_right_wherever_it_does_not_decline():
    results = convlab.run("edge-cases-conv", backend=f"{EXAMPLE}:conv", layout="channels_last")
    assert sum(results.counts.get(verdict, 0) for verdict in PASSING) > 100
    assert set(results.counts) <= {*PASSING, "unsupported"}
    assert (
        verdicts(f"{EXAMPLE}:conv", "op = max_pool; size = 4; kernel = 2")[0].verdict
        == "unsupported"
    )


def test_it_runs_as_cpp_as_a_library_and_through_a_command(tmp_path, capsys):
    source = edited(tmp_path)
    (tmp_path / "convlab.h").write_text(cli_here(capsys, "header")[1])
    build("-std=c99", "-pedantic", "-shared", "-fPIC", source, "-o", tmp_path / "libconv.so")
    build("-DCONVLAB_MAIN=conv", "-DCONVLAB_NO_GUARD_PAGES", source, "-o", tmp_path / "bare")
    command = f"exec:env NAMES=a,b {tmp_path}/bare"
    backends = f"{edited(tmp_path, name='conv.cpp')}:conv,{tmp_path}/libconv.so:conv,{command}"
    results = convlab.run(CASE, backend=backends)
    assert [row.verdict for row in results] == ["rounding"] * 3 and results[2].backend == command


SUM = "    int64_t per_group"
OUT = "((float *)c->out.data)"


@pytest.mark.parametrize(
    ("line", "verdict", "words"),
    [
        (
            "(void)((volatile float *)c->x.data)[280];",
            "wrong",
            "end of x: at offset 280, where x has 280",
        ),
        ("(void)((volatile float *)c->bias.data)[11];", "wrong", "past the end of bias"),
        ("(void)((volatile float *)c->x.data)[-1];", "wrong", "before the start of x"),
        (f"{OUT}[700] = 0;", "wrong", "past the end of out"),
        (f"{OUT}[-1] = 0;", "wrong", "1 element before the start of out"),
        ("((float *)c->weight.data)[3] = 7;", "wrong", "modified its input weight"),
        ("if (c->batch) return CONVLAB_OK;", "wrong", "700 elements of out unwritten"),
        ("if (c->batch) return 7;", None, "The kernel returned 7"),
        (
            'puts("hello"); *(volatile int *)0 = 1;',
            None,
            "died of SIGSEGV.\nhello\nIt touched the address",
        ),
    ],
    ids=range(9),
)
def test_a_guard_names_what_the_kernel_did_and_the_program_starts_again(
    line, verdict, words, tmp_path
):
    path = edited(tmp_path, SUM, f"int puts(const char *); if (c->batch == 2) {{ {line} }}\n{SUM}")
    if verdict:
        (found,) = verdicts(f"{path}:conv")
        assert found.verdict == verdict and words in found.message
    else:
        with pytest.raises(RuntimeError, match=words):
            verdicts(f"{path}:conv")
    assert verdicts(f"{path}:conv", CASE.replace("batch = 2", "batch = 1"))[0].passed


def test_a_kernel_may_declare_its_alignment_and_what_it_reads_past_the_end(tmp_path):
    check = "(void)((volatile float *)c->bias.data)[11]; if ((uintptr_t)c->x.data % 64) return 9;"
    path = edited(tmp_path, SUM, check + SUM)
    path.write_text(
        f"#define CONVLAB_ALIGNMENT 64\n#define CONVLAB_EXTRA_BYTES 8\n{path.read_text()}"
    )
    assert verdicts(f"{path}:conv")[0].passed
    path = edited(tmp_path, "bias[filter + k]", "bias[filter + k] + 0 * bias[10]", "uses.c")
    path.write_text(f"#define CONVLAB_EXTRA_BYTES 8\n{path.read_text()}")
    assert verdicts(f"{path}:conv")[0].verdict == "wrong"


POOL = """#include "convlab.h"
int pool(const convlab_call *c) {
    const double *x = c->x.data, *dy = c->dy.data;
    double *out = c->out.data;
    for (int i = 0; dy && i < c->size[0]; i++) out[i] = 0;
    for (int o = 0; o < c->output_size[0]; o++) {
        int best = o * c->stride[0];
        for (int i = best, end = i + c->kernel[0]; i < end; i++) if (x[i] > x[best]) best = i;
        if (c->direction == CONVLAB_BACKWARD_DATA) out[best] += dy[o];
        else out[o] = x[best], ((int64_t *)c->indices.data)[o] = best;
    }
    return CONVLAB_OK;
}"""


def test_gradients_indices_and_float64(tmp_path):
    (tmp_path / "pool.c").write_text(POOL)
    sweep = "op = max_pool; size = 9; kernel = 3; stride = 2; indices = true; dtype = float64"
    assert all(
        verdicts(f"{tmp_path}/pool.c:pool", f"{sweep}; direction = [forward, backward_data]")
    )


def test_a_bug_is_explained_through_a_command_and_its_script_fails_until_it_is_mended(tmp_path):
    def built(*edit):
        build("-DCONVLAB_MAIN=conv", edited(tmp_path, *edit), "-o", tmp_path / "conv")

    built("bias[filter + k]", "bias[k]")
    found = convlab.explain(CASE, backend=f"exec:{tmp_path}/conv")
    assert (
        found.verdict == "wrong"
        and "channel" in found.where
        and found.smallest["out_channels"] == 9
    )
    (script := tmp_path / "test_smallest.py").write_text(found.script)
    assert b"AssertionError" in subprocess.run([sys.executable, script], capture_output=True).stderr
    built()
    assert subprocess.check_output([sys.executable, script]) == b"passed\n"


def test_a_further_source_file_is_built_in_and_an_edit_of_it_is_not_resumed(tmp_path, monkeypatch):
    for folder in ("main", "library"):
        (tmp_path / folder).mkdir()
    text = '#include "convlab.h"\nint conv(const convlab_call *);\n'
    (tmp_path / "main/k.c").write_text(text + "int call(const convlab_call *c) { return conv(c); }")
    monkeypatch.setenv("CFLAGS", str(edited(tmp_path / "library")))
    source = Source.named(f"{tmp_path}/main/k.c:call")
    before = source.fingerprint()
    assert verdicts(source.name)[0].passed
    edited(tmp_path / "library", "bias[filter + k]", "bias[k]")
    assert source.fingerprint() != before


def test_an_edited_include_takes_effect(tmp_path):
    path = edited(tmp_path, "enum { COLUMNS", '#include "limit.h"\nenum { COLUMNS')
    path.write_text(path.read_text().replace("value > 6 ? 6", "value > LIMIT ? LIMIT"))
    for limit, passes in ((6, True), (5, False)):
        (tmp_path / "limit.h").write_text(f"#define LIMIT {limit}\n")
        assert convlab.run(f"{CASE}; activation = relu6", backend=f"{path}:conv").passed == passes


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("{}/conv.c:conv", r"(?s)cannot build a program from conv.c.*error.*FILTER\b"),
        ("{}/good.c:other", "(?s)undefined.*define int other"),
        ("exec:{}/absent", "cannot start .*absent: No such file"),
        ("exec:echo Welcome to the board", "starts by printing b'Welcome"),
        ("exec:false", "exited with status 1"),
        ("exec:", "needs a command"),
    ],
)
def test_a_kernel_that_cannot_start_gets_one_message(backend, message, tmp_path):
    edited(tmp_path, "least(FILTERS,", "least(FILTER,")
    edited(tmp_path, name="good.c")
    with pytest.raises(ConvlabError, match=message):
        verdicts(backend.format(tmp_path))


def test_a_sweep_cannot_name_a_command():
    with pytest.raises(ConvlabError, match="names code"):
        convlab.run(f'{CASE}; backend = "exec:true"')


@pytest.mark.parametrize("language", FILE_NAMES)
def test_each_starter_is_right(language, tmp_path):
    (file := tmp_path / FILE_NAMES[language]).write_text(starter(language))
    sweep = f"{CASE}; stride = (2, 1); dilation = (1, 2); groups = [1, 2]".replace(
        "channels_last", "channels_first"
    )
    found = convlab.run(
        sweep, backend=f"{file}:conv", layout="channels_first,channels_last", device="cpu"
    )
    assert found.counts.get("unsupported", 0) <= 2 and found.passed
