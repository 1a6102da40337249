import html
import json
import re
import textwrap
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.audit import registry
from envaudit.data import tomllib
from envaudit.report.records import Crash, Frame
from envaudit.triage import known_causes, match_log, search
from envaudit.triage.table import Passage, causes, phrases

FILES = sorted(Path(__file__).with_name("logs").glob("*.toml"))
LOGS = [log for file in FILES for log in tomllib.loads(file.read_text())["log"]]
KNOWN = [log for log in LOGS if "first" in log]
NOISE = "".join(f"INFO worker {n} finished batch {n * 7} in 0.{n}s\n" for n in range(60))


def names(log):
    return [match.cause.id.removeprefix("triage.") for match in match_log(log)]


def each_line(change):
    return lambda text: "\n".join(map(change, text.splitlines())).encode()


def cut(text, width):
    return [line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width)]


PASTES = {
    "plain": str.encode,
    "markdown": lambda text: f"It broke:\n\n```console\n{text}\n```\n".replace("_", "\\_").encode(),
    "links": lambda text: re.sub(r"\w+\.so\b", r"[\g<0>](http://\g<0>/)", text).encode(),
    "colours": each_line(lambda line: re.sub(r"(\w+)", "\x1b[1;31m\\1\x1b[0m", line)),
    "colours-without-escape": each_line(lambda line: re.sub(r"(\w+)", r"[34m\1[0m", line)),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-without-mark": lambda text: text.encode("utf-16-be"),
    "utf-8-with-mark": lambda text: text.encode("utf-8-sig"),
    "curly-quotes": lambda text: (
        re.sub("[`']", "\u2019", text).replace(" ", "\xa0").encode("cp1252", "replace")
    ),
    "json": lambda text: json.dumps({"level": "error", "message": text}).replace("'", "\\u0027").encode(),
    "html": lambda text: html.escape(text).encode(),
    "cut-by-a-terminal": lambda text: "\n".join(cut(text, 37)).encode(),
    "quoted-in-mail": each_line(lambda line: textwrap.indent(textwrap.fill(line, 40), "> > ")),
    "stamped-and-cut": lambda text: "\n".join(
        f"2025-03-04T05:06:07.123Z {p}" for p in cut(text, 50)
    ).encode(),
    "journal": lambda text: "\n".join(f"Mar  4 05:06:07 node app[12]: {p}" for p in cut(text, 50)).encode(),
    "among-other-text": lambda text: f"{NOISE}{text}\n{NOISE}".encode(),
}


@pytest.mark.parametrize("paste", PASTES)
def test_each_cause_ranks_first_however_it_was_pasted(paste):
    # Each log is read plain, and in a third of the other forms. Its own text decides which.
    logs = [log for log in KNOWN if paste == "plain" or zlib.crc32(f"{paste}{log['text']}".encode()) % 3 == 0]
    if paste in ("curly-quotes", "utf-16-without-mark"):  # Neither keeps the words of other scripts.
        logs = [log for log in logs if not re.search("[\u0400-\u04ff\u3040-\ud7af]", log["text"])]
    ranked = [(log, names(PASTES[paste](log["text"]))) for log in logs]
    assert [(log["first"], found) for log, found in ranked if found[:1] != [log["first"]]] == []


@pytest.mark.parametrize("paste", ["plain", "colours", "crlf", "utf-16", "among-other-text"])
def test_near_misses_match_nothing(paste):
    ranked = [(log["text"], names(PASTES[paste](log["text"]))) for log in LOGS if "first" not in log]
    assert [(text, found) for text, found in ranked if found] == []


def test_every_cause_has_a_log_real_probes_and_sources():
    assert sorted(cause.id for cause in causes()) == sorted({f"triage.{log['first']}" for log in KNOWN})
    interface = (Path(__file__).parents[1] / "engine/interface.txt").read_text()
    rules = set(re.findall(r"(?m)^rule (\S+)", interface))
    for cause in causes():
        assert set(cause.probes) <= set(registry.installed())
        assert set(cause.rules) <= rules
        assert set(cause.explains) <= {other.id for other in causes()}
        assert all(signature.source.startswith("https://") for signature in cause.signatures)


def test_the_quick_test_for_a_phrase_never_hides_a_match():
    for phrase in {phrase for cause in causes() for s in cause.signatures for phrase in s.any}:
        for pick in (0, -1):
            sample = phrase.text
            while group := re.search(r"\{([^{}]*)\}", sample):
                sample = sample.replace(group[0], f" {group[1].split('|')[pick]} ", 1)
            sample = re.sub("[~*]", " x ", sample).replace("%", " 12 ")
            for padding in ("", "q ", "qq ", "qqq "):
                assert Passage((padding + sample).encode()).find(phrase), (phrase.text, sample)


def test_no_phrase_has_a_run_of_wildcards():
    # Their costs multiply, and make's "***" is three of them.
    texts = [phrase.text for cause in causes() for s in cause.signatures for phrase in s.any]
    assert [text for text in texts if re.search(r"\*\*|~~~", text)] == []


def test_a_line_goes_to_the_most_specific_cause_and_other_lines_keep_theirs():
    log = b"x: libfoo.so.1: cannot open shared object file\ny: libcuda.so.1: cannot open shared object file\n"
    specific, general = match_log(log)
    assert (specific.cause.id, list(specific.lines.values())) == ("triage.cuda-driver-missing", [2])
    assert (general.cause.id, list(general.lines.values())) == ("triage.missing-library", [1])


@pytest.mark.parametrize(
    "noise",
    [
        "INFO could not load libcudnn.so.8: cannot open shared object file",
        "WARNING: libcublas.so.11: cannot open shared object file",
        "Cannot load libcuda.so.1",
        "No protocol specified",
        "libGL error: No matching fbConfigs or visuals found",
        "libva error: /usr/lib/dri/iHD_drv_video.so init failed",
        "vulkan: No DRI3 support detected - required for presentation",
        "ERROR: ld.so: object 'libgone.so' from LD_PRELOAD cannot be preloaded: ignored.",
        "glfw/__init__.py:914: GLFWError: (65550) b'X11: The DISPLAY environment variable is missing'",
        "/env/compiler_compat/ld: /cuda/lib64/libcufile.so: undefined reference to `dlvsym'",
        "[7:7:ERROR:vaapi_wrapper.cc(541)] vaInitialize failed: unknown libva error",
        "[vaapi] libva: /usr/lib/dri/iHD_drv_video.so init failed",
        "The installed version of bitsandbytes was compiled without GPU support.",
        "sh: /env/lib/libOpenCL.so.1: no version information available (required by sh)",
    ],
)
def test_what_the_program_got_over_never_outranks_what_ended_it(noise):
    log = f"{noise}\nworking\nImportError: libsolver.so.2: cannot open shared object file\n"
    first, *others = match_log(log.encode())
    assert (first.cause.id, list(first.lines.values())) == ("triage.missing-library", [3])
    assert [match.closeness for match in others] == ["hint"]


@pytest.mark.parametrize(
    "statement",
    [
        '  File "gpu.py", line 3, in start\n    complain("libcuda.so.1: cannot open shared object file")',
        'print("libcuda.so.1: cannot open shared object file")',
        'assert found, "libcuda.so.1: cannot open shared object file"',
    ],
)
def test_a_message_in_source_code_is_only_a_hint(statement):
    assert [match.closeness for match in match_log(statement.encode())] == ["hint"]


@pytest.mark.parametrize("message", ["无法打开共享对象文件", "Kann die Shared-Object-Datei nicht öffnen"])
def test_a_translated_message_has_the_cause_of_the_english_one(message):
    assert names(f"ImportError: libamdhip64.so.6: {message}".encode()) == ["rocm-library-missing"]


def test_a_choice_is_not_hidden_by_one_that_it_begins_with():
    (phrase,) = phrases(["needs {torch|torchvision|lib~}"])
    found = [
        bool(Passage(text).find(phrase)) for text in (b"needs torchvision", b"needs libz", b"needs torches")
    ]
    assert found == [True, True, False]


def test_an_attempt_that_routine_logging_follows_does_not_outrank_a_later_error():
    attempt, error = b"libcapture.so: cannot open shared object file\n", b"error: Failed to initialize EGL\n"
    assert names(attempt + b"info: no capture cards\n" + error) == ["egl-no-vendor", "missing-library"]
    assert names(attempt + error) == ["missing-library", "egl-no-vendor"]


@pytest.mark.parametrize(
    "later",
    [
        "RuntimeError: Failed to initialize EGL",
        "RuntimeError: DataLoader worker (pid(s) 25) exited unexpectedly",
        "RuntimeError: No XPU devices are available",
        "libcapture.so: cannot open shared object file",
    ],
)
def test_a_graphics_error_stays_first_unless_something_unrelated_ends_the_program(later):
    first = match_log(f"failed to open /dev/dri/renderD128: Permission denied\n{later}".encode())[0]
    assert (first.cause.id, first.closeness) == ("triage.render-node-access", "specific")


def test_of_two_lines_with_one_cause_the_fatal_one_is_explained():
    log = b"libudev.so.0: cannot open shared object\nImportError: libsolver.so.2: cannot open shared object"
    (match,) = match_log(log)
    assert "libsolver.so.2" in match.finding().cause


def test_a_cause_is_placed_by_its_weightiest_line():
    log = b"Failed to open GLFW window\nXOpenDisplay() failed\nCould not initialize GLX\n"
    assert names(log) == ["no-display", "glx-no-vendor"]


def test_a_warning_goes_first_if_it_explains_the_failure():
    warning = b"libEGL warning: MESA-LOADER: failed to open swrast\n"
    first, _ = match_log(warning + b"ImportError: Cannot initialize a EGL device display")
    assert (first.cause.id, first.closeness) == ("triage.mesa-driver-load", "general")
    assert names(warning + b"ImportError: libz.so.9: cannot open shared object")[0] == "missing-library"


def test_an_error_that_a_launcher_passes_on_counts_in_full():
    (match,) = match_log(b"INFO [worker 0] ImportError: libcuda.so.1: cannot open shared object file")
    assert match.closeness == "specific"


@pytest.mark.parametrize(
    ("log", "names_in_answer"),
    [
        ("ImportError: libcudart.so.11.0: cannot open shared object file", ["libcudart.so.11.0"]),
        (
            "app: /a/libz.so.1: version `ZLIB_1.2.9' not found (required by /b/libpng.so)",
            ["ZLIB_1.2.9", "/b/"],
        ),
        (
            "Driver does not support the required nvenc API version. Required: 13.0 Found: 12.2",
            ["13.0", "12.2"],
        ),
        (
            "Unable to open /dev/kfd read-write: Permission denied\nsam is member of video group",
            ["sam", "video"],
        ),
    ],
)
def test_the_answer_has_the_names_and_numbers_of_its_line(log, names_in_answer):
    answer = match_log(log.encode())[0].finding().cause
    assert [name for name in names_in_answer if name not in answer] == []


def test_every_detail_fills_its_sentences_from_groups_that_it_has():
    for detail in {detail for cause in causes() for detail in cause.details}:
        used = map(int, re.findall(r"\{(\d+)\}", detail.says + detail.fix))
        assert max(used, default=-1) < re.compile(detail.pattern).groups, detail


@pytest.mark.parametrize("shift", range(-60, 20, 13))
def test_a_message_across_two_blocks_is_found_once_with_its_line_number(shift):
    lines = (search._BLOCK + shift) // 10
    message = "lib.so: cannot allocate memory in static TLS block"
    (match,) = match_log(b"".join(b"%9d\n" % n for n in range(lines)) + message.encode() + b"\nharmless.")
    assert match.lines == {message: lines + 1}


def test_the_index_of_a_long_log_hides_no_match():
    filler = "".join(f"step {n} took {n * 7} ms\n" for n in range(1000))
    logs = KNOWN[::4]
    ranked = [
        (log["first"], names((filler + "x" * n + "\n" + log["text"]).encode())) for n, log in enumerate(logs)
    ]
    assert [(first, found) for first, found in ranked if found[:1] != [first]] == []


def test_a_flood_of_one_line_hides_nothing_and_keeps_the_line_numbers():
    flood = b"app: libfoo.so.1: cannot open shared object file\n" * 500
    rare, common = match_log(flood + b"OMP: Error #15\n" + flood)
    assert (list(rare.lines.values()), list(common.lines.values())) == ([501], [1])


def test_a_very_long_line_is_quoted_around_the_match():
    (match,) = match_log(b"#define x " + b"word " * 9000 + b"OMP: Error #15" + b" word" * 9000)
    (line,) = match.lines
    assert "OMP: Error #15" in line
    assert len(line) < 1000


def test_the_frames_of_a_crash_match_like_a_pasted_backtrace():
    frames = (Frame("/opt/libopenlibm.so.3", "fesetenv"), Frame("/opt/libnvJitLink.so.12"))
    assert [m.cause.id for m in known_causes("", Crash("SIGSEGV", frames=frames))] == [
        "triage.fenv-interposition"
    ]
    assert known_causes("starting", Crash("SIGSEGV", frames=(Frame("/opt/app", "main"),))) == []


FRAGMENTS = [
    b"\x1b[",
    b"\xff\xfe",
    b"\0",
    b"\n",
    b"\r",
    b"&#x",
    b"&#10;",
    b"\\u00",
    b"12:00:00",
    b"#0 ",
    b"> ",
]
FRAGMENTS += [log["text"].encode() for log in KNOWN[:8]]


@given(st.lists(st.binary(max_size=20) | st.sampled_from(FRAGMENTS), max_size=12).map(b"".join))
def test_any_bytes_give_findings_that_quote_a_line_of_the_log(log):
    for match in match_log(log):
        assert match.finding().evidence
        assert all(1 <= number <= log.count(b"\n") + log.count(b"\r") + 1 for number in match.lines.values())
