"""Reports of the first release, which kept some facts only in its notes."""

import json

from envaudit.history.compare import compare
from envaudit.history.reading import parse_report

NOTES = ["also in /opt/my app", "it breaks 1,204 files in all", "/usr/bin/a had not been examined before"]


def saved(version_1, notes, **fields):
    document = json.loads(version_1.read_text())
    (finding,) = document["findings"]
    finding["evidence"] += [{"kind": "note", "text": note} for note in notes]
    finding.update(fields)
    return document


def read(document):
    return parse_report(json.dumps(document).encode(), "r")


def facts(finding):
    return finding.other_targets, finding.broken_file_count, finding.first_examined


def test_notes_become_fields_in_every_section(version_1):
    document = saved(version_1, NOTES)
    document["comparison"] = {"since": "", "resolved": document["findings"]}
    report = read(document)
    for finding in (report.findings[0], report.comparison.resolved[0]):
        assert facts(finding) == (("/opt/my app",), 1204, ("/usr/bin/a",))


def test_the_notes_of_a_finding_that_has_the_fields_are_not_read(version_1):
    document = saved(version_1, NOTES, other_targets=[], broken_file_count=0, first_examined=[])
    assert facts(read(document).findings[0]) == ((), 0, ())


def test_an_old_count_is_compared_with_a_new_one(version_1):
    old = read(saved(version_1, ["it breaks 120 files in all"]))
    same, more = (read(saved(version_1, [], broken_file_count=count)) for count in (120, 121))
    assert [len(compare(old, new).findings) for new in (same, more)] == [0, 1]
