"""Files and commands as people save and paste them give the right rows, or name the cause."""

import codecs
import csv
import io
import random
import zipfile

import openpyxl
import pytest
from helpers import cli_here

import convlab
from convlab import ConvlabError
from convlab.formats import workbook
from convlab.formats.exports import EXPORTS
from convlab.runner.result_files.reading import MEASUREMENTS, read_results
from convlab.sweeps.sources import from_bytes, from_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def texts(sweep):
    return [row.text for row in convlab.cases(sweep)]


def rows_of(data):
    return list(from_bytes(data, "the file").rows())


@pytest.mark.parametrize(
    ("column", "cell", "meant"),
    [
        *(
            ("size", cell, "16384")
            for cell in ("16,384", "16.384", "16 384", "16'384", "16\xa0384")
        ),
        *(("size", cell, "16000") for cell in ("16.000", "16,000", "16.000x3", "(16.000, 3)")),
        ("size", "1,024x768", "1024"),
        ("size", "8x1,024", "1024"),
        ("size", "1,048,576", "1048576"),
        ("channels", "1.000", "1000"),
        ("seed", "-2.000", "2000"),
        ("count", "1,000.00", "1000"),
    ],
)
def test_a_thousands_separator_is_never_misread(column, cell, meant):
    row = {"op": "conv", "size": "8", "kernel": "1", column: cell}
    for separator in ",;":
        csv.writer(text := io.StringIO(), delimiter=separator).writerows([row, row.values()])
        with pytest.raises(ConvlabError, match=f"line 2: {column} .* may be {meant} with"):
            convlab.cases(text.getvalue())


@pytest.mark.parametrize(
    ("cell", "size"),
    [
        *(("23,24", (23, 24)), ("224,224", (224, 224)), ("16, 384", (16, 384))),
        *(("1.024E+03", (1024,)), ("3.000e+00", (3,))),
        *(("[16,384]", (16, 384)), ("16.0", (16,)), ("16,0", (16,)), ("16,00", (16,))),
    ],
)
def test_a_size_with_one_meaning_is_read(cell, size):
    assert convlab.cases(f"op;size;kernel\nconv;{cell};1")[0].case.size == size


@pytest.mark.parametrize("cell", ["1.6E+04", "1.55E+01"])
def test_a_size_whose_exponent_hides_digits_or_leaves_a_fraction_is_refused(cell):
    with pytest.raises(ConvlabError, match="line 2: size must be"):
        convlab.cases(f"op;size;kernel\nconv;{cell};1")


def test_rows_are_read_from_a_markdown_block():
    assert texts("```csv\nop,size,kernel\nconv,9,3\n```\n") == ["op = conv; size = 9; kernel = 3"]


def test_a_padding_that_may_have_a_decimal_comma_is_refused_and_a_helper_stays_text():
    with pytest.raises(ConvlabError, match="write 1 or 1x0"):
        convlab.cases("op;size;kernel;padding\nconv;8x8;3;1,0")
    (row,) = convlab.cases('op,size,kernel,padding,vars.a\nconv,8x8,3,"1,0",16.000')
    assert (row.case.padding, row.vars) == (((1, 1), (0, 0)), {"a": "16.000"})


@pytest.mark.parametrize("after", ["", "\n", "\nconv,9,3,1\n"])
def test_a_row_that_is_cut_short_is_named(after):
    with pytest.raises(ConvlabError, match=r"line 3 is cut short: .* the column 'stride'"):
        convlab.cases(f"op,size,kernel,stride\nconv,9,3,\nconv,9,3{after}")


def test_a_row_needs_no_cell_under_an_empty_heading():
    assert texts("op,size,kernel,,\nconv,9,3") == ["op = conv; size = 9; kernel = 3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["é", "ÄÖÜ", "€", "“µs” ±1"])
@pytest.mark.parametrize("count", [1, 20])
def test_text_is_read_in_the_encodings_of_windows(encoding, label, count):
    text = "label;op;size;kernel\r\n" + f"{label};conv;23×24;3\r\n" * count
    found = [(row.label, row.case.size) for row in rows_of(text.encode(encoding))]
    assert found == [(label, (23, 24))] * count


@pytest.mark.parametrize(
    "data",
    [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\xff\xfe\0", bytes(99), random.Random(0).randbytes(999)],
    ids=range(4),
)
def test_a_file_that_is_not_text_says_so(data):
    with pytest.raises(ConvlabError, match="the file is not text in UTF-8, UTF-16 or Windows-1252"):
        rows_of(data)


def xlsx(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


HEADINGS = ["op", "size", "kernel", "bias", "label"]


def test_a_workbook_gives_the_rows_of_its_csv():
    layers = [["Layers"], [], HEADINGS, ["conv", "23x24", 3.0, True, 'a, "b"'], ["conv", 16000, 5]]
    data = xlsx(Notes=[["none"]], Layers=layers, Old=[HEADINGS, ["conv", 4, 1]])
    clean = b'op,size,kernel,bias,label\nconv,23x24,3,true,"a, ""b"""\nconv,16000,5,,'
    assert rows_of(data) == rows_of(clean)
    assert from_bytes(data, "").notes == ("Read only the sheet 'Layers', and not 'Old'.",)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (xlsx(A=[["name", "phone"]]), "has no sheet with headings"),
        (xlsx(A=[[], HEADINGS, ["conv", 8, 3, "=1>0"]]), "line 3: bias must be .* not '=1>0'"),
        (xlsx(A=[HEADINGS])[:-30], "no .xlsx workbook that can be read"),
    ],
    ids=range(3),
)
def test_a_bad_workbook_names_the_cause(data, message):
    with pytest.raises(ConvlabError, match=message):
        rows_of(data)


@pytest.mark.parametrize("limit", ["MOST_UNPACKED_BYTES", "MOST_CELLS", "MOST_CHARACTERS"])
def test_a_workbook_has_limits(limit, monkeypatch):
    monkeypatch.setattr(workbook, limit, 100)
    with pytest.raises(ConvlabError, match=r"more than .*100 .*the limit"):
        rows_of(xlsx(A=[HEADINGS] + [["conv", 8, 3]] * 50))


def test_an_archive_that_is_no_workbook_is_refused():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("content.xml", "<a/>")
    with pytest.raises(ConvlabError, match=r"save it as \.xlsx or CSV"):
        rows_of(data.getvalue())


CONVS = 'op = conv; size = [40, 50, 60]; kernel = 5; dtype = float16; label = "entrée"'


def saved_in_germany(rows):
    """Returns result rows as Excel saves them where the decimal mark is a comma."""
    writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter=";")
    writer.writeheader()
    for row in rows:
        numbers = {name: f"{float(row[name]):.5E}".replace(".", ",") for name in MEASUREMENTS}
        writer.writerow(row | numbers | {"bias": "FALSE"})
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_result_file_that_a_spreadsheet_saved_is_run_compared_and_resumed(
    encoding, tmp_path, capsys
):
    results = convlab.run(CONVS, out=(first := tmp_path / "first.csv"))
    rows = list(csv.DictReader(io.StringIO(first.read_text("utf-8"))))
    (saved := tmp_path / "saved.csv").write_bytes(saved_in_germany(rows).encode(encoding))
    assert convlab.cases(saved) == convlab.cases(first)
    for record, result in zip(read_results(saved.read_bytes(), ""), results, strict=True):
        assert all(record[name] == pytest.approx(result[name], 1e-5) for name in MEASUREMENTS)
    assert cli_here(capsys, "diff", first, saved)[0] == 0
    saved.write_bytes((kept := saved_in_germany(rows[:2])).encode(encoding))
    assert convlab.run(CONVS, out=saved, resume=True).passed
    assert saved.read_bytes().startswith(codecs.BOM_UTF8 + kept.encode())
    *_, added = csv.DictReader(io.StringIO(saved.read_text("utf-8-sig")), delimiter=";")
    assert (added["row"], added["label"]) == ("2", "entrée") and "," in added["max_abs_error"]


def test_results_are_read_from_a_workbook():
    data = xlsx(A=[["Row", *HEADINGS[:3], "Verdict", "time_ms"], [0, "conv", 8, 3, "exact", 0.25]])
    (record,) = read_results(data, "")
    assert (record["row"], record["verdict"], record["time_ms"]) == (0, "exact", 0.25)


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (',"1,234"', "a.csv, line 2: time_ms '1,234' may be 1234 or 1.234"),
        (",7.963.915", "a.csv, line 2: time_ms must be a number with no thousands separator"),
        ("", "a.csv, line 2 is cut short"),
    ],
)
def test_a_damaged_result_names_its_file_and_line(end, message):
    data = f"row,op,size,kernel,verdict,time_ms\n0,conv,8,3,exact{end}".encode()
    with pytest.raises(ConvlabError, match=message):
        list(read_results(data, "a.csv"))


LOGGER = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/"
ARGUMENTS = "convfp16 -n 2 -c 4 -H 23 -W 24 -k 8 --pad_h 1 -u 2 -m conv -F 1 -t 1"
COMMAND = f"MIOpenDriver {ARGUMENTS}"
ROW = (
    "op = conv; batch = {}; channels = 4; size = (23, 24); out_channels = 8; kernel = 3; "
    "padding = (1, 0); stride = (2, 1); dtype = float16"
)


@pytest.mark.parametrize(
    "text",
    [
        ARGUMENTS,
        f"{COMMAND} -M 0 -N 1 --tuning_policy 3",
        f"{COMMAND} 2>&1 | tail -n 5  # or {COMMAND} -n 9",
        f"`{COMMAND}`",
        ARGUMENTS.replace(" ", "\xa0"),
        f"{COMMAND} '-#' 1 -\\! 1",
        f"{COMMAND}\nmake -j 8\n-- Build files are written\n- a list\ntrain.py \\\n -n 5 -c 3",
        *(
            start.replace(" -k", f"{gap}-k").replace(" -u", f"{gap}-u")
            for start in (COMMAND, ARGUMENTS, LOGGER + COMMAND)
            for gap in ("\n", " \\\n  ", "\\\r\n", " `\n", " ^\n", "\n\n", " \\\n> ")
        ),
        COMMAND.replace(" conv", " \\\n  conv", 1),
        COMMAND.replace("23", "2\\\n3"),
    ],
)
def test_a_miopen_command_as_people_paste_it(text):
    sweep = from_text(text)
    assert [row.text for row in sweep.rows()] == texts(ROW.format(2))
    assert len(sweep.notes) == 1


@pytest.mark.parametrize("start", ["", LOGGER])
def test_a_line_that_is_wrapped_anywhere_is_read_rightly_or_not_at_all(start):
    line, read = start + COMMAND, 0
    for place in range(1, len(line)):
        try:
            sweep = from_text(f"{line[:place]}\n{line[place:]}")
            assert [row.text for row in sweep.rows()] == texts(ROW.format(2)), line[:place]
            read += 1
        except ConvlabError:
            assert " " not in line[place - 1 : place + 1], line[:place]
    assert read > len(line) / 2


@pytest.mark.parametrize("between", [" && ", ";", " || ", " > a.log & ", " ", " &&\n", "; \\\n"])
@pytest.mark.parametrize("start", ["", "./bin/", LOGGER])
def test_every_miopen_command_of_a_line_is_read(between, start):
    text = f"{start}{COMMAND}{between}{start}{COMMAND} -n 4"
    assert texts(text) == texts(ROW.format([2, 4]))


def test_commands_are_found_after_other_commands_and_without_the_program():
    assert texts(f"MIOpenDriver bnorm -n 1\n-c 3 -H 4; {COMMAND}") == texts(ROW.format(2))
    assert texts(f"{ARGUMENTS}; {ARGUMENTS} -n 4\n{ARGUMENTS} -n 6") == texts(ROW.format([2, 4, 6]))
    assert texts("pool -W 1x2x8x8 -F 1") == texts("op=max_pool; channels=2; size=(8,8); kernel=3")


@pytest.mark.parametrize("flags", ["--novel 3", "--novel", "--novel -1", "--novel -n 2"])
def test_an_unknown_miopen_flag_gets_a_note(flags):
    sweep = from_text(f"{COMMAND} {flags}")
    assert [row.text for row in sweep.rows()] == texts(ROW.format(2)) and not sweep.unread
    assert sweep.notes[1] == "conv has no flag '--novel' that convlab knows, so it is left out."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MIOpenDriver conv -n -c 3", "line 2: '-n' has no value"),
        ("MIOpenDriver conv -n 2 --in_cha", "line 2: '--in_cha' has no value"),
        ("MIOpenDriver conv --help", "line 2: --help prints the driver's help"),
        ("MIOpenDriver conv -H 2\n3 -W 24", "line 2: '3' stands where a flag should"),
        (f"{LOGGER}MIOpenDriver conv -n 2 -c 3", "line 2: the logged line is cut short"),
        ("MIOpenDriver conv -I NH\nWC -n 2", "line 2: 'WC' stands where a flag should"),
        ("MIOpenDriver pool -m avg\n_in", "line 2: '_in' stands where a flag should"),
        ("Epoch 1\n-y 5 -x 5", "line 3: it has flags but no command"),
    ],
)
def test_a_broken_miopen_command_is_not_read(text, message):
    sweep = from_text(f"{COMMAND}\n{text}")
    assert sweep.unread.count == 1 and message in sweep.notes[-1]


@pytest.mark.parametrize(("start", "out_channels"), [(LOGGER, 8), ("", 4), (f"{LOGGER}\n", 8)])
def test_the_logger_prints_a_transposed_groups_channels(start, out_channels):
    (row,) = convlab.cases(f"{start}MIOpenDriver conv -c 6 -k 4 -g 2 -m trans -F 1")
    assert row.case.out_channels == out_channels


def verbose(attributes):
    return (
        "onednn_verbose,v1,primitive,exec,cpu,convolution,jit,forward_inference,"
        f"src:f32:a:blocked:abc::f0,{attributes},alg:convolution_direct,mb1_ic1oc1_iw4kw2,0.1"
    )


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("conv -F 1 -M 0", "tf32"),
        ("conv -F 1 -M 1", "float32"),
        ("conv -F 1", "float32"),
        ("convbfp16 -F 1 -M 0", "bfloat16"),
        ("pool -F 1 -M 0", "float32"),
        ("--conv --attr-fpmath=tf32 ic1oc1iw4kw2", "tf32"),
        ("--deconv --attr-fpmath=TF32:true ic1oc1iw4kw2", "tf32"),
        ("--conv --attr-fpmath=strict ic1oc1iw4kw2", "float32"),
        ("--conv --attr-fpmath=tf32 --dt=f16 ic1oc1iw4kw2", "float16"),
        ("--pool --attr-fpmath=tf32 ic1iw4kw2", "float32"),
        (verbose("attr-scratchpad:user attr-fpmath:tf32"), "tf32"),
        (verbose("attr-scratchpad:user"), "float32"),
    ],
)
def test_a_line_that_allows_tf32_gives_that_dtype(text, dtype):
    assert [row.settings.dtype for row in convlab.cases(text)] == [dtype]


def test_no_break_spaces_do_not_hide_a_tensor_of_a_onednn_line():
    line = verbose("").replace("::f0", "::f0\xa0bia:f32:a:blocked:a::f0")
    assert convlab.cases(line)[0].case.bias


def test_a_math_mode_that_convlab_lacks_gets_a_note():
    sweep = from_text("--conv --attr-fpmath=strict,bf16 ic1oc1iw4kw2")
    assert [row.settings.dtype for row in sweep.rows()] == ["float32", "tf32"]
    assert "no fpmath mode bf16" in sweep.notes[1] and "--dtype bfloat16" in sweep.notes[1]


@pytest.mark.parametrize(
    ("options", "biases"),
    [
        ("--dir=FWD_I --bia-dt=f32", [True]),
        ("--dir=FWD_D --bia-dt=undef,bf16", [False, True]),
        ("--dir=BWD_W --bia-dt=f32", [True]),
        ("--dir=BWD_D --bia-dt=f32", [False]),
        ("--dir=FWD_B --bia-dt=undef", [True]),
    ],
)
def test_benchdnns_bias_type_gives_a_bias(options, biases):
    assert [row.case.bias for row in convlab.cases(f"--conv {options} ic1oc1iw4kw2")] == biases


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        ("--conv mb2_ic3oc8_ih9kh3_iw9kw3", "--conv ic3ih9oc8oh7kh3ph0"),
        ('--conv --mb=4 g1ic3oc8iw9kw3sw2dw1n"a"', '--conv g1mb4ic3iw9oc8ow3kw3sw2pw0dw1n"a"'),
        ("--deconv ic3oc8ih4kh3sh2ph1oh8iw5kw1", "--deconv ic3ih4iw5oc8oh8ow5kh3kw1sh2sw1ph1pw0"),
        (
            "--conv --alg=WINO --bia-dt=f32 --dt=f16 --dir=fwd_i ic1oc1id4kd3",
            "--conv --dir=FWD_I --dt=f16:f16:f16 --bia-dt=f32 --alg=wino ic1id4oc1od2kd3pd0",
        ),
        (
            "--pool --alg=pooling_avg_include_padding --tag=axb ic2ih4kh2",
            "--pool --tag=axb --alg=avg_p ic2ih4oh3kh2ph0",
        ),
    ],
)
def test_match_searches_the_line_that_benchdnn_prints(given, printed):
    assert texts(f"--match=^{printed.replace(' ', '.')}$ {given}") == texts(given)


def test_match_selects_among_options_and_descriptors():
    shapes = "ic1oc1iw4kw2 ic2oc1iw4kw2"
    sweep = from_text(f'--conv --dir=FWD_B,BWD_D --match=".*BWD_D.*ic2iw4.*" {shapes}')
    assert [row.text for row in sweep.rows()] == texts("--conv --dir=BWD_D ic2oc1iw4kw2")
    assert "passed over 1 other" in sweep.notes[0]


def test_benchdnn_commands_in_a_script_share_no_options():
    script = "./benchdnn --conv \\\n --dt=f16 \\\n ic1oc1iw4kw2 && ./benchdnn --pool ic1iw4kw2"
    assert texts(script) == texts("--conv --dt=f16 ic1oc1iw4kw2 --reset --pool ic1iw4kw2")


CONV, POOL = "op = conv; size = (8, 8); kernel = 3", "op = max_pool; size = (8, 8); kernel = 3"


@pytest.mark.parametrize(
    ("form", "sweep", "present", "absent"),
    [
        ("benchdnn", f"{CONV}; activation = relu", "--attr-post-ops=relu", "#"),
        (
            "benchdnn",
            f"{CONV}; activation = relu; direction = backward_data",
            "zero dy",
            "post-ops",
        ),
        ("miopen", f"{CONV}; activation = relu6; direction = backward_weight", "zero dy", "Then"),
        ("benchdnn", f"{CONV}; dtype = tf32", "--attr-fpmath=tf32", "#"),
        ("miopen", f"{CONV}; dtype = tf32", " -M 0", "#"),
        ("miopen", CONV, "MIOpenDriver conv ", "-M 0"),
        ("benchdnn", f"{POOL}; dtype = tf32", "In convlab: dtype = tf32", "fpmath"),
        ("miopen", f"{POOL}; dtype = tf32", "In convlab: dtype = tf32", "-M 0"),
        ("miopen", f"{POOL}; stride = 2; padding = same", "--input 1x1x9x9", "-z"),
    ],
)
def test_an_export_says_what_the_real_tool_needs(form, sweep, present, absent):
    (row,) = convlab.cases(sweep)
    text = EXPORTS[form][1](row)
    assert present in text and absent not in text and texts(text) == [row.text]


def test_miopen_cannot_export_an_average_that_leaves_uneven_padding_out():
    sweep = (
        "op = avg_pool; size = (8, 8); kernel = 3; stride = 2; padding = same; count_pad = false"
    )
    with pytest.raises(ConvlabError, match="cannot leave this padding out"):
        EXPORTS["miopen"][1](convlab.cases(sweep)[0])


@pytest.mark.parametrize("cut", range(1, len("MIOpenDriver convfp16")))
def test_a_line_that_is_wrapped_in_its_first_words_is_not_lost_without_a_word(cut):
    line = "MIOpenDriver convfp16 -n 2 -c 3 -H 9 -W 9 -k 4 -F 1"
    sweep = from_text(f"MIOpenDriver pool -F 1\n{line[:cut]}\n{line[cut:]}")
    assert sweep.unread or list(sweep.rows())[1:] == list(from_text(line).rows())


def test_benchdnns_own_output_is_read():
    report = "0:FAILED (errors:1 total:9) __REPRO: --conv --dir=BWD_D ic1oc1iw4kw2\n"
    report += "1:PASSED (2 ms) __REPRO: --conv ic1oc1iw5kw2\ntests:2 passed:1 skipped:0"
    sweep = from_text(report)
    assert [row.settings.direction for row in sweep.rows()] == ["backward_data", "forward"]
    assert not sweep.unread


def test_merged_cells_share_their_value(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Layers"], ["op", "size", "kernel", "stride"], ["conv", 9, 3, 2], [None, 8, 3]):
        book.active.append(row)
    for cells in ("A1:D1", "A3:A4", "D3:D4"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "rows.xlsx")
    assert [row.case.stride for row in convlab.cases(tmp_path / "rows.xlsx")] == [(2,), (2,)]
