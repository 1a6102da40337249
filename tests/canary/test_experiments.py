"""The rules of evidence, with a runner that follows a script."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envaudit.audit.findings import remedy
from envaudit.canary.lab import Lab, NoRunner
from envaudit.canary.minimise import minimise
from envaudit.canary.spec import Canary, Outcome, SeenBinding
from envaudit.canary.survey import Survey
from envaudit.host.root import Root
from envaudit.report.records import Change, Crash, Step
from envaudit.scenario import Scenario

ANY = Scenario(Root())
PASS = Outcome("passed", stages=("open", "build", "run"), mapped=frozenset({"/libx.so"}))
CRASH = Outcome("signal", stages=("open", "build"), crash=Crash("SIGSEGV"))
ABORT = Outcome("signal", stages=("open", "build"), crash=Crash("SIGABRT"))
EARLY = Outcome("error", stages=("open",))
LATE = Outcome("wrong-value", stages=("open", "build", "run"))
HANG = Outcome("timeout", stages=("open",))
NONE = Outcome("unavailable", "no device")


class Scripted:
    notes = ()

    def __init__(self, answer):
        self.answer, self.runs = answer, Counter()

    def run(self, canary):
        names = tuple(step.driver for step in canary.steps)
        self.runs[names] += 1
        return self.answer(names, canary)


def canary(*names, **how):
    return Canary(ANY, tuple(map(Step, names)), "+".join(names), **how)


def prove(trials, control, **how):
    endless = itertools.cycle(trials)
    lab = Lab(Scripted(lambda names, _: next(endless) if names == ("trial",) else control))
    return lab.prove(canary("trial"), canary("control"), **how)


@pytest.mark.parametrize(
    ("trials", "control", "verdict", "caveat"),
    [
        ([CRASH], PASS, "confirmed", ""),
        ([CRASH], LATE, "confirmed", ""),
        ([CRASH], CRASH, "suspected", "fails in the same way"),
        ([CRASH], ABORT, "suspected", "before it got that far"),
        ([CRASH], EARLY, "suspected", "before it got that far"),
        ([CRASH], NONE, "suspected", "no device"),
        ([CRASH, PASS], PASS, "suspected", "3 of 5 runs"),
        ([CRASH, ABORT, PASS], PASS, "suspected", "intermittent"),
        ([CRASH, ABORT, EARLY, LATE, HANG], PASS, "suspected", "intermittent"),
        ([CRASH, ABORT], PASS, "confirmed", ""),
        ([HANG, EARLY, EARLY], PASS, "confirmed", ""),
        ([CRASH, LATE], LATE, "suspected", "before it got that far"),
        ([NONE], PASS, "suspected", "not tried: no device"),
        ([PASS], PASS, "cleared", ""),
    ],
)
def test_verdicts(trials, control, verdict, caveat):
    proof = prove(trials, control)
    assert (proof.verdict, bool(proof.caveat)) == (verdict, bool(caveat))
    assert caveat in proof.caveat


def test_a_pass_clears_only_what_it_loaded():
    assert prove([PASS], PASS, suspects=["/libx.so"]).verdict == "cleared"
    assert "never loaded liby.so" in prove([PASS], PASS, suspects=["/libx.so", "/liby.so"]).caveat


@pytest.mark.parametrize(
    ("provider", "verdict"), [("/bad", "confirmed"), ("/libm", "suspected"), (None, "suspected")]
)
def test_a_stand_in_must_bind_as_the_target_does(provider, verdict):
    seen = (SeenBinding("/user", "f", provider),) if provider else ()
    trial = Outcome("signal", stages=("run",), bindings=seen)
    assert prove([trial], PASS, bindings=[SeenBinding("/user", "f", "/bad")]).verdict == verdict


def test_without_a_runner_what_follows_from_the_files_stays_predicted():
    proof = Lab(NoRunner("--static")).prove(canary("a"), canary("b"), otherwise="predicted")
    assert (proof.verdict, proof.experiments) == ("predicted", ())


def test_equal_canaries_share_one_run():
    runner = Scripted(lambda *_: PASS)
    Lab(runner).run_all([canary("a"), canary("b")] * 20)
    assert runner.runs == {("a",): 1, ("b",): 1}


def test_arguments_that_only_python_calls_equal_get_a_run_each():
    runner = Scripted(lambda *_: PASS)
    Lab(runner).run_all(Canary(ANY, (Step("a", {"x": x}),)) for x in (0, 0.0, -0.0, False))
    assert runner.runs == {("a",): 4}


def test_a_remedy_is_tested_dropped_or_left_untested():
    answers = {"cure": PASS, "useless": CRASH, "untried": NONE}
    lab = Lab(Scripted(lambda _, tried: answers[tried.scenario.env["FIX"]]))
    cure, useless, untried = (
        lab.try_remedy(remedy(name, Change("set-variable", "FIX", name)), canary("a")) for name in answers
    )
    assert (cure.tested, useless, untried.tested) == (True, None, False)


def test_a_pass_does_not_test_a_remedy_for_a_failure_that_comes_and_goes():
    outcomes = iter([CRASH])
    lab = Lab(Scripted(lambda *_: next(outcomes, PASS)))
    lab.repeat(canary("a"))
    assert not lab.try_remedy(remedy("luck", Change("set-variable", "FIX", "1")), canary("a")).tested


def test_a_pass_without_an_expected_device_is_a_wrong_value():
    lab = Lab(Scripted(lambda *_: Outcome("passed", facts={"devices": [{"name": "A", "gpu": False}]})))
    assert lab.run(canary("a", expects=("A",))).passed
    assert lab.run(canary("a", expects=("A", "B"))).kind == "wrong-value"


GROUPS = st.lists(st.frozensets(st.sampled_from("abcdefg"), min_size=2, max_size=3), max_size=3)


@given(GROUPS.filter(bool))
def test_the_minimiser_finds_a_least_failing_set_and_tries_none_twice(groups):
    tried = []

    def fails(part):
        tried.append(part)
        return any(group <= set(part) for group in groups)

    least = minimise("abcdefg", fails)
    assert len(tried) == len(set(tried))
    assert list(least) == sorted(least)
    assert set(least) in groups
    assert not any(group < set(least) for group in groups)


def test_one_culprit_among_many_takes_few_runs():
    tried = []
    assert minimise(range(1000), lambda part: tried.append(part) or 613 in part) == (613,)
    assert len(tried) <= 30


def surveyed(members, answer, gpu=False, **how):
    runner = Scripted(lambda names, _: answer(names))
    survey = Survey(Lab(runner), members, lambda names: canary(*names, gpu=gpu))
    survey.explore(**how)
    return survey, runner


def test_a_healthy_set_takes_two_more_runs():
    survey, runner = surveyed("abcde", lambda _: PASS)
    assert (survey.conflicts, runner.runs.total(), len(survey.passed)) == ([], 7, 20)


@given(GROUPS, st.sampled_from("abcdefg"))
def test_a_survey_finds_every_bad_pair_and_blames_nothing_else(groups, broken):
    survey, _ = surveyed(
        "abcdefg", lambda names: CRASH if broken in names or any(g <= set(names) for g in groups) else PASS
    )
    found = {frozenset(conflict.members) for conflict in survey.conflicts}
    assert {group for group in groups if len(group) == 2 and broken not in group} <= found <= set(groups)
    assert all(c.proof.verdict == "confirmed" and broken not in c.members for c in survey.conflicts)


def test_a_conflict_in_one_order_only():
    survey, _ = surveyed("abc", lambda names: CRASH if [n for n in names if n != "b"] == ["c", "a"] else PASS)
    (conflict,) = survey.conflicts
    assert (conflict.members, conflict.reverse.passed) == (("c", "a"), True)


def test_a_gpu_hang_is_neither_repeated_nor_minimised():
    hung = []

    def as_the_runner_would(names):
        if hung:
            return NONE
        hung.extend(names if len(names) > 1 else ())
        return HANG if hung else PASS

    survey, runner = surveyed("abc", as_the_runner_would, gpu=True)
    (conflict,) = survey.conflicts
    assert (len(conflict.members), conflict.proof.verdict) == (3, "suspected")
    assert runner.runs[conflict.members] == 1


def surveyed_after_a_run_of_all(answer, **known):
    """Members are "a", "b" and "c", and a capital is one that is only started."""

    def cut_short(whole, member):
        return canary(*(s.driver.upper() if s.driver == member else s.driver for s in whole.steps))

    runner = Scripted(lambda names, _: answer(names))
    how = {"cut_short": cut_short, "works_in": lambda _: canary(*"abc")}
    survey = Survey(Lab(runner), "abc", lambda names: canary(*names), **how)
    survey.explore(**known)
    return survey, {"".join(names) for names in runner.runs}


def test_members_that_have_worked_together_are_only_started_alone():
    survey, runs = surveyed_after_a_run_of_all(lambda _: PASS)
    assert (runs, len(survey.passed)) == ({"abc", "cba", "A", "B", "C"}, 6)


def test_a_member_that_needs_another_is_not_taken_for_a_conflict():
    survey, _ = surveyed_after_a_run_of_all(
        lambda names: CRASH if "b" in names and "a" not in names[: names.index("b")] else PASS
    )
    assert (survey.conflicts, survey.alone["b"].failed, survey.partly) == ([], True, ("b",))


def test_a_conflict_in_the_other_order_is_held_against_whole_runs():
    survey, runs = surveyed_after_a_run_of_all(
        lambda names: CRASH if [n for n in names if n != "b"] == ["c", "a"] else PASS
    )
    (conflict,) = survey.conflicts
    assert (conflict.members, conflict.proof.verdict) == (("c", "a"), "confirmed")
    assert runs >= {"a", "b", "c"}


@pytest.mark.parametrize(("failing", "built_alone"), [("ABab", False), ("ab", True)])
def test_a_pair_that_fails_as_it_starts_is_proved_without_its_work(failing, built_alone):
    survey, runs = surveyed_after_a_run_of_all(
        lambda names: CRASH if len(names) == 2 and set(names) <= set(failing) else PASS,
        likely=[("a", "b")],
        sure=[("a", "b")],
    )
    (conflict,) = survey.conflicts
    assert (conflict.members, conflict.proof.verdict, "a" in runs) == (("a", "b"), "confirmed", built_alone)


@pytest.mark.parametrize(("failing", "conflicts"), [(("a", "b"), 1), (("b", "a"), 0)])
def test_other_orders_are_left_out_on_request_unless_the_given_one_fails(failing, conflicts):
    runner = Scripted(lambda names, _: CRASH if names == failing else PASS)
    survey = Survey(Lab(runner), "ab", lambda names: canary(*names))
    survey.try_given_order()
    assert (len(survey.conflicts), runner.runs["b", "a"]) == (conflicts, conflicts)
