"""The manifest parsers on any bytes. The real loaders are the judges in tests/real."""

import json
import os

from hypothesis import given
from hypothesis import strategies as st

from envaudit.probes.egl.facts import entry as egl_entry
from envaudit.probes.icd.facts import manifests as json_manifest
from envaudit.probes.opencl.facts.loaders import entry_of as icd_entry
from envaudit.probes.vulkan.facts import driver

KEYS = st.sampled_from(["ICD", "icd", "library_path", "api_version", "file_format_version", "library_arch"])
LEAVES = (
    st.none()
    | st.integers()
    | st.text(st.characters(), max_size=6)
    | st.sampled_from(["1.0.0", "./a.so", "\ud800"])
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8
)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
PIECES = st.sampled_from(
    [b"liba.so", b"\n", b"\r", b" ", b"#", b'"', b"\0", b"\xef\xbb\xbf", b"\xff\xfe", b"\xe9"]
)


@given(st.lists(PIECES).map(b"".join) | st.binary(), st.booleans())
def test_a_repaired_icd_file_names_the_same_library_and_has_no_flaw(data, first_line_only):
    entry = icd_entry("/v/a.icd", data, first_line_only=first_line_only)
    if entry is None:
        assert not data.partition(b"\0")[0].strip()
    elif entry.flaw and entry.flaw.repaired:
        again = icd_entry("/v/a.icd", os.fsencode(entry.flaw.repaired), first_line_only=False)
        assert (again.library, again.flaw) == (entry.library, None)
    else:
        assert bool(entry.flaw) != bool(entry.library)


@given(st.builds(lambda value, encoding: json.dumps(value).encode(encoding), VALUES, ENCODINGS) | st.binary())
def test_any_json_manifest_gives_a_library_or_a_flaw(data):
    for read in (driver, egl_entry):
        entry = read(json_manifest.parse("/v/a.json", data))
        assert entry.library or entry.flaw
        assert b"\0" not in os.fsencode(entry.library or "")
        if entry.flaw and entry.flaw.repaired:
            assert (
                read(json_manifest.parse("/v/a.json", entry.flaw.repaired.encode())).library == entry.library
            )


def test_deep_nesting_is_a_flaw_and_no_crash():
    assert "not valid JSON" in driver(json_manifest.parse("/v/a.json", b"[" * 500_000)).flaw.text


def test_a_relative_library_starts_at_its_manifest():
    text = '{"file_format_version": "1.0.0", "ICD": {"library_path": "..\\/lib\\/a.so"}}'
    entry = egl_entry(json_manifest.parse("/v/a.json", text.encode()))
    assert (entry.library, entry.flaw) == ("/v/../lib/a.so", None)
    assert json.loads(entry.content)["ICD"]["library_path"] == entry.library
