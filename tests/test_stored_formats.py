"""What users have stored must open in every later release. Add samples here; never edit one."""

import numpy as np
import pytest
from helpers import cli

import convlab
from convlab.notebook.cells import Cell, read_notebook
from convlab.runner.result_files.reading import as_row, read_results
from convlab.runner.versions import installed_versions

TEXT = "op = conv; size = (8, 9); kernel = 3; padding = ((0, 1), (2, -1)); dtype = float16"
PACKED = (
    "z=eNoVyVEKgCAQRdHdhMMzyIIoxMVITiGJSkZRq88-77nlZs4mZRgsKV4axb9cQ0wSM2nsfEQOFQaNbJ3zcf"
    "uv6CQUSYheolVEjTufzGYNyZ5q_ABVLBjD"
)
JSONL = (
    b'{"row":0,"op":"conv","batch":1,"channels":1,"size":[8,9],"kernel":[3,3],"stride":[1,'
    b'1],"padding":[[0,1],[2,-1]],"dilation":[1,1],"out_channels":1,"groups":1,"bias":fals'
    b'e,"pad_mode":"zeros","activation":"none","backend":"torch","device":"auto","dtype":"'
    b'float16","layout":"channels_first","direction":"forward","fill":"uniform","seed":0,"'
    b'output_shape":[1,1,7,8],"verdict":"exact","budget_used":0.7963915849893881,"max_abs_'
    b'error":0.0008798837661743164,"algorithm":"Slow2d, padded explicitly","time_ms":0.842'
    b',"message":"","versions":{"convlab":"0.1.0","torch":"2.13.0+cpu","numpy":"2.4.6","de'
    b'vice":"CPU (x86_64, AVX512)"}}\n'
)
CSV = (
    b"row,op,size,kernel,batch,channels,out_channels,groups,stride,dilation,padding,pad_mo"
    b"de,bias,activation,backend,device,dtype,layout,direction,fill,seed,output_shape,verd"
    b'ict,budget_used,max_abs_error,algorithm,time_ms,message,versions\r\n0,conv,"[8, 9]","['
    b'3, 3]",1,1,1,1,"[1, 1]","[1, 1]","[[0, 1], [2, -1]]",zeros,false,none,torch,auto,flo'
    b'at16,channels_first,forward,uniform,0,"[1, 1, 7, 8]",exact,0.7963915849893881,0.0008'
    b'798837661743164,"Slow2d, padded explicitly",0.0719,,"{""convlab"": ""0.1.0"", ""torc'
    b'h"": ""2.13.0+cpu"", ""numpy"": ""2.4.6"", ""device"": ""CPU (x86_64, AVX512)""}"\r\n'
)


def test_a_link_of_version_1():
    readable = (
        "sweep=op+=+conv;+size+=+(8,+9);+kernel+=+3;+padding+=+((0,+1),+(2,+-1))&dtype=float16"
    )
    for query in (readable, PACKED):
        assert [row.text for row in convlab.cases(f"http://a/sweep?v=1&{query}")] == [TEXT]


def test_result_files_of_release_0_1():
    for data in (JSONL, CSV):
        (record,) = read_results(data, "")
        assert (as_row(record).text, record["verdict"], record["versions"]["convlab"]) == (
            TEXT,
            "exact",
            "0.1.0",
        )


@pytest.mark.parametrize(("name", "data"), [("a.jsonl", JSONL), ("a.csv", CSV)])
def test_resuming_a_file_of_release_0_1_judges_its_rows_again(name, data, tmp_path, monkeypatch):
    monkeypatch.setitem(installed_versions(), "convlab", "9.0")
    (out := tmp_path / name).write_bytes(data)
    with pytest.warns(UserWarning, match=r"Running 1 row .* convlab was 0\.1\.0, and is now 9\.0"):
        assert convlab.run(TEXT, out=out, resume=True)
    (record,) = read_results(out.read_bytes(), "")
    assert as_row(record).text == TEXT and record["time_ms"] not in (0.842, 0.0719)


def test_a_notebook_of_version_1():
    text = "%% convlab notebook 1\n\n%% text\n# A\n\\%% b\n\n%% view tiles\nsweep: op = conv\n  size = 9\ntile: 4\n"
    assert read_notebook(text) == [
        Cell(text="# A\n%% b"),
        Cell("tiles", {"sweep": "op = conv\nsize = 9", "tile": "4"}),
    ]


@pytest.mark.parametrize(("scale", "status", "summary"), [(1, 0, "1 exact"), (2, 1, "1 wrong")])
def test_a_dump_folder_of_release_0_1(scale, status, summary, tmp_path):
    (tmp_path / "rows.jsonl").write_text(
        '{"row":0,"op":"conv","batch":1,"channels":1,"size":[3],"kernel":[2],"stride":[1],'
        '"padding":[[0,0]],"dilation":[1],"out_channels":1,"groups":1,"bias":false,'
        '"pad_mode":"zeros","activation":"none","backend":"torch","device":"auto","dtype":"float32",'
        '"layout":"channels_first","direction":"forward","fill":"uniform","seed":0,'
        '"output_shape":[1,1,2]}\n'
    )
    sets = {"main": ([0.5, -0.25, 0.75], [-0.5, 0.125]), "positive": ([0.5, 1, 0.25], [0.75, 0.5])}
    sets |= {f"probe-{draw}-1": ([draw, -3, 2], [4, -draw]) for draw in range(1, 5)}
    for name, (x, weight) in sets.items():
        (place := tmp_path / "0000" / name).mkdir(parents=True)
        for role, values in {
            "x": x,
            "weight": weight,
            "out": scale * np.correlate(x, weight),
        }.items():
            np.save(place / f"{role}.npy", np.array([[values]], np.float32))
    done = cli("compare", tmp_path)
    assert (done.returncode, summary in done.stdout) == (status, True), done


def test_a_helper_variable_whose_name_has_become_a_field_is_still_one():
    text = "op = conv; buffers = [2, 3]; residual = 1; channels = 4 * buffers + residual; size = 5; kernel = 3"
    rows = convlab.cases(text)
    assert [(row.case.channels, row.case.residual, row.settings.buffers) for row in rows] == [
        (9, False, "dense"),
        (13, False, "dense"),
    ]
    (row,) = convlab.cases('{"op": "conv", "size": 5, "kernel": 3, "vars": {"channel_scale": 2}}')
    assert (row.case.channel_scale, row.vars) == (False, {"channel_scale_": 2})
