"""The rules for canaries that may touch a GPU. None of these needs one."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from envaudit.canary.lab import Lab, side_by_side
from envaudit.canary.spec import Canary
from envaudit.host.root import Root
from envaudit.linker import Linker
from tests.support.canaries import HEADERS, open_runner, python_canary, run, scenario, wait_until
from tests.support.cc import library

READ_NOTE = """
    import glob
    (path,) = glob.glob(os.environ["XDG_STATE_HOME"] + "/envaudit/*/gpu/*.json")
    reply.fact("note", [path, open(path).read()])
"""


def test_no_gpu_starts_none(tmp_path):
    canary = python_canary(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')", gpu=True)
    assert "--no-gpu" in run(canary, no_gpu="--no-gpu").detail
    assert not (tmp_path / "ran").exists()
    assert run(Canary(scenario()), no_gpu="--no-gpu").passed


def test_they_run_one_at_a_time_even_in_two_scans(tmp_path):
    body = f"os.mkdir({str(tmp_path / 'busy')!r}); time.sleep(0.1); os.rmdir({str(tmp_path / 'busy')!r})"
    canary = python_canary(tmp_path, body, gpu=True)
    with open_runner() as first, open_runner() as second:
        outcomes = side_by_side(lambda runner: runner.run(canary), [first, second] * 2)
    assert [outcome.kind for outcome in outcomes] == ["passed"] * 4


def test_a_scan_after_the_machine_went_down_names_the_canary_and_skips_it(tmp_path):
    canary = python_canary(tmp_path, READ_NOTE, name="risky.py", gpu=True)
    path, text = run(canary).facts["note"]
    assert not os.path.exists(path)
    Path(path).write_text(json.dumps({**json.loads(text), "boot": "an earlier boot"}))
    with open_runner() as runner:
        assert "went down" in runner.run(canary).detail
        assert runner.run(python_canary(tmp_path, "pass", gpu=True)).passed
        (note,) = runner.notes
    assert "'risky.py'" in note
    assert path in note
    os.unlink(path)
    assert run(canary).passed


def test_a_note_of_this_boot_is_only_that_of_a_killed_scan(tmp_path):
    canary = python_canary(tmp_path, READ_NOTE, gpu=True)
    path, text = run(canary).facts["note"]
    Path(path).write_text(text)
    Path(path).with_name("cut-short.json").write_text(text[:9])
    assert run(canary).passed


def test_the_next_turn_waits_until_a_killed_scans_canary_is_gone(tmp_path):
    path, text = run(python_canary(tmp_path, READ_NOTE, gpu=True)).facts["note"]
    Path(path).write_text(text)
    canary = python_canary(tmp_path, f"assert os.path.exists('{tmp_path}/gone')", "next.py", gpu=True)
    with open_runner() as runner, ThreadPoolExecutor(1) as pool:
        pending = pool.submit(runner.run, canary)
        time.sleep(0.5)
        (tmp_path / "gone").touch()
        Path(path).unlink(missing_ok=True)
        assert pending.result().passed


def test_refused_canaries_leave_no_descriptor_open(tmp_path):
    canary = python_canary(tmp_path, READ_NOTE, gpu=True)
    path, text = run(canary).facts["note"]
    Path(path).write_text(json.dumps({**json.loads(text), "boot": "an earlier boot"}))
    with open_runner() as runner:
        before = len(os.listdir("/proc/self/fd"))
        assert {runner.run(canary).kind for _ in range(4)} == {"unavailable"}
        assert len(os.listdir("/proc/self/fd")) <= before


def test_a_hang_is_never_repeated_and_no_other_follows(tmp_path):
    hanging = python_canary(tmp_path, "time.sleep(600)", name="hang.py", gpu=True)
    with open_runner(timeout=1) as runner:
        lab = Lab(runner)
        assert [outcome.kind for outcome in lab.repeat(hanging)] == ["timeout"]
        assert "hang.py" in lab.run(python_canary(tmp_path, "pass", gpu=True)).detail


def test_canaries_prepare_side_by_side_and_then_take_turns_with_a_note(tmp_path):
    body = f"""
    import glob
    notes = os.environ["XDG_STATE_HOME"] + "/envaudit/*/gpu/*.json"
    before = glob.glob(notes)
    os.mkdir(f"{tmp_path}/ready-{{os.getpid()}}")
    while len(glob.glob("{tmp_path}/ready-*")) < 2:
        time.sleep(0.01)
    reply.await_gpu()
    reply.await_gpu()
    os.mkdir("{tmp_path}/busy"); time.sleep(0.1); os.rmdir("{tmp_path}/busy")
    reply.fact("notes", [len(before), len(glob.glob(notes))])
    """
    canary = python_canary(tmp_path, body, gpu=True, prepares=True)
    with open_runner() as runner:
        outcomes = side_by_side(runner.run, [canary] * 2)
    assert [(outcome.kind, outcome.facts["notes"]) for outcome in outcomes] == [("passed", [0, 1])] * 2


def test_the_wait_for_a_turn_is_no_hang(tmp_path):
    holding = f"os.mkdir('{tmp_path}/held'); time.sleep(3)"
    holder = python_canary(tmp_path, holding, name="holder.py", gpu=True, patience=100)
    waiting = f"""
    while not os.path.exists("{tmp_path}/held"):
        time.sleep(0.01)
    reply.await_gpu()
    """
    waiter = python_canary(tmp_path, waiting, gpu=True, prepares=True)
    with open_runner(timeout=2) as runner:
        assert [outcome.kind for outcome in side_by_side(runner.run, [holder, waiter])] == ["passed"] * 2


def test_one_that_has_prepared_does_not_go_on_after_anothers_hang(tmp_path):
    hanging = python_canary(tmp_path, f"os.mkdir('{tmp_path}/held'); time.sleep(600)", "hang.py", gpu=True)
    waiting = f"""
    while not os.path.exists("{tmp_path}/held"):
        time.sleep(0.01)
    reply.await_gpu()
    os.mkdir("{tmp_path}/went-on")
    """
    waiter = python_canary(tmp_path, waiting, gpu=True, prepares=True, patience=100)
    with open_runner(timeout=1) as runner:
        outcomes = side_by_side(runner.run, [waiter, hanging])
        assert runner.run(Canary(scenario())).passed
    assert [outcome.kind for outcome in outcomes] == ["unavailable", "timeout"]
    assert not (tmp_path / "went-on").exists()


def holding_until(tmp_path, condition):
    body = f"""
    import glob
    os.mkdir("{tmp_path}/held")
    while not {condition}:
        time.sleep(0.01)
    time.sleep(0.2)
    os.rmdir("{tmp_path}/held")
    """
    return python_canary(tmp_path, body, name="holder.py", gpu=True)


def refusing_company(tmp_path):
    """A library that aborts if it is loaded during the holder's turn."""
    source = f"""__attribute__((constructor)) static void start(void) {{
        if (!access("{tmp_path}/held", F_OK)) abort(); }}"""
    return str(library(tmp_path / "libalone.so", HEADERS + source))


def after_the_holder(tmp_path, holder, canary):
    with open_runner(TMPDIR=str(tmp_path)) as runner, ThreadPoolExecutor(1) as pool:
        held = pool.submit(runner.run, holder)
        wait_until((tmp_path / "held").exists)
        return runner.run(canary).kind, held.result().kind


def test_the_next_one_starts_python_during_a_turn_and_loads_nothing(tmp_path):
    holder = holding_until(tmp_path, f"len(glob.glob('{tmp_path}/envaudit-*/log/ld.*')) > 1")
    canary = Canary(scenario().opening(refusing_company(tmp_path)), gpu=True)
    assert after_the_holder(tmp_path, holder, canary) == ("passed", "passed")


def with_a_preload(tmp_path):
    return scenario(LD_PRELOAD=refusing_company(tmp_path))


def with_its_own_libm(tmp_path):
    """Every Python links libm. This one is a filter on the real one."""
    real = Linker(Root()).locate("libm.so.6", scenario())
    # Before 2.41, the loader asserts that it has some table of versions, which a call into libc brings.
    source = f"{HEADERS}int own(void) {{ return getpid(); }}"
    library(tmp_path / "libm.so.6", source, refusing_company(tmp_path), f"-Wl,--auxiliary={real}")
    return scenario(LD_LIBRARY_PATH=str(tmp_path))


@pytest.mark.parametrize("prepared", [with_a_preload, with_its_own_libm])
def test_a_python_that_loads_the_users_libraries_does_not_start_before_its_turn(tmp_path, prepared):
    canary = Canary(prepared(tmp_path), gpu=True)
    holder = holding_until(tmp_path, "(time.sleep(1) or True)")
    assert after_the_holder(tmp_path, holder, canary) == ("passed", "passed")


@pytest.mark.parametrize("site", [False, True])
def test_a_run_that_is_repeated_for_a_missed_file_has_a_note_again(tmp_path, site):
    (tmp_path / ".table.bin").touch()
    body = f"{READ_NOTE}    if not os.path.exists('.table.bin'): raise CallError('no .table.bin')"
    canary = python_canary(tmp_path, body, gpu=True, site=site)
    assert run(canary.on(replace(canary.scenario, cwd=str(tmp_path)), "")).passed
