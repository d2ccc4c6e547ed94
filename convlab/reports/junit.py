"""Writes a run in JUnit's XML format, with a test case for each row."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from convlab.reports.run import FinishedRun
from convlab.runner.plan import ResultRecord
from convlab.runner.result_files.reading import as_row

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _outcome(run: FinishedRun, record: ResultRecord) -> str | None:
    if run.fails(record):
        return "error" if record["verdict"] == "crashed" else "failure"
    return "skipped" if record["verdict"] == "unsupported" or run.summary.accepts(record) else None


def to_junit(run: FinishedRun) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="convlab")
    for record in sorted(run.records, key=lambda record: record["row"]):
        name = f"row {record['row']}: {as_row(record).text}"
        seconds = f"{(record['time_ms'] or 0) / 1000:.6f}"
        case = SubElement(suite, "testcase", classname=record["backend"], name=name, time=seconds)
        if outcome := _outcome(run, record):
            known = "As in the baseline, " if run.summary.accepts(record) else ""
            message = f"{known}{record['verdict']}: {record['message'] or ''}"
            SubElement(case, outcome, message=message.partition("\n")[0]).text = message
    if run.summary.failed(run.strict) and not run.failures:
        # No row is to blame if nothing could be checked, or if an import lost lines.
        whole = SubElement(suite, "testcase", classname="convlab", name="the whole run")
        SubElement(whole, "failure", message=run.summary.headline())
    counts = Counter(element.tag for element in suite.iter())
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {name: str(counts[tag]) for name, tag in totals.items()}
    indent(root)
    return _NOT_IN_XML.sub(
        "\ufffd", '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode")
    )
