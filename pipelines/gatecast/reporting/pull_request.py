"""A comparison as Markdown for a pull request, and as JUnit XML for a CI server."""

import re
from xml.etree import ElementTree

from gatecast.reporting.summary import (
    COLUMNS,
    Row,
    cells,
    comparison_remarks,
    costs_table,
    evidence_tables,
)
from gatecast.result import STATUS_OF, StageResult

_CHECKS = ("signature", "runs", "latency", "cold_start", "size", "memory", "outputs")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def markdown(stage: StageResult, baseline: str, candidate: str) -> str:
    title = f"### {_text(candidate)} against {_text(baseline)}: {STATUS_OF[stage.verdict]}"
    parts = [
        title,
        _table([COLUMNS[1:], cells(stage)[1:]]),
        *map(_text, comparison_remarks(stage)),
        *map(_table, [costs_table(stage)] if stage.checks else []),
        *map(_table, evidence_tables(stage, limit=10)),
    ]
    return "\n\n".join(parts) + "\n"


def junit(stage: StageResult, baseline: str, candidate: str) -> str:
    """One test case for each check. One that was not made, or gave no verdict, is skipped."""
    name = _NOT_IN_XML.sub("?", f"{candidate} against {baseline}")
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name, errors="0")
    measured = {str(check.name) for check in stage.checks if check.candidate is not None}
    measured |= {
        "signature",
        *(["runs"] if stage.checks else []),
        *(["outputs"] * bool(stage.fidelity)),
    }
    for check in _CHECKS:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=check)
        if check in stage.failed_checks:
            message = _NOT_IN_XML.sub("?", stage.failures[check])
            details = _NOT_IN_XML.sub("?", "\n".join(comparison_remarks(stage)))
            ElementTree.SubElement(case, "failure", message=message).text = details
        elif check == "latency" and any(t.decision == "inconclusive" for t in stage.timings):
            ElementTree.SubElement(case, "skipped", message="the machine is too noisy")
        elif check not in measured:
            ElementTree.SubElement(case, "skipped", message="not measured")
    suite.set("tests", str(len(_CHECKS)))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _table(rows: list[Row]) -> str:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def _text(text: str) -> str:
    """Escapes text, since a model's names must not become markup, a link or a mention."""
    escaped = re.sub(r"([\\`*_\[\]<>|#~&$])", r"\\\1", " ".join(text.split()))
    return re.sub(r"@|:(?=//)|\bwww(?=\.)", r"\g<0><!-- -->", escaped)
