"""One cause gives one finding."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from envaudit import Canary, Change, Culprit, Evidence, Finding, Outcome, Remedy, Scenario, Trial
from envaudit.audit.cause.diagnosis import Diagnosis, diagnose
from envaudit.audit.merge import merge, merge_by_cure
from envaudit.audit.target import Target
from envaudit.toolkit import Environment, Lab, Root

EDGE = Evidence("load", "too old", "/usr/lib/libpocl.so", "/env/libstdc++.so.6", bad=True)


def finding(rule, **fields):
    return replace(Finding(rule, f"{rule}:x", rule.partition(".")[0], "warning", "confirmed", rule), **fields)


def test_the_same_key_in_two_targets_is_one_finding():
    first, second = (finding("a.rule", target=path, culprits=(Culprit(path),)) for path in ("/one", "/two"))
    (merged,) = merge([first, second])
    assert [culprit.path for culprit in merged.culprits] == ["/one", "/two"]
    assert (merged.target, merged.other_targets) == ("/one", ("/two",))


def test_a_pass_in_one_target_does_not_hide_a_fault_in_another():
    (merged,) = merge(
        [finding("a.rule", verdict="cleared", severity="info"), finding("a.rule", target="/two")]
    )
    assert (merged.verdict, merged.target) == ("confirmed", "/two")


def test_two_probes_that_see_one_bad_edge_keep_the_wording_with_the_cure():
    cure = Remedy("Preload the newer copy", tested=True)
    findings = [
        finding("opencl.dropped", evidence=(EDGE,), severity="error"),
        finding("linkage.old", evidence=(EDGE,), remedies=(cure,)),
    ]
    (merged,) = merge(findings, general=["linkage"])
    assert (merged.id, merged.severity, merged.remedies) == ("linkage.old", "error", (cure,))


def test_a_finding_that_tells_of_more_victims_takes_in_the_others():
    edges = (EDGE, replace(EDGE, source="/usr/lib/libvulkan_lvp.so"))
    disable = Remedy("Disable pocl.icd", tested=True, loses="PoCL")
    findings = [
        finding("opencl.dropped", evidence=edges[:1], remedies=(disable,)),
        finding("vulkan.dropped", evidence=edges[1:]),
        finding("linkage.old", evidence=edges),
    ]
    (merged,) = merge(findings, general=["linkage"])
    assert (merged.id, merged.remedies) == ("linkage.old", ())


def test_different_edges_stay_apart_and_faults_come_first():
    other = replace(EDGE, target="/env/libz.so.1")
    findings = [
        finding("a.rule", evidence=(EDGE,), severity="error", verdict="suspected"),
        finding("b.rule", evidence=(other,)),
    ]
    assert [merged.id for merged in merge(findings)] == ["b.rule", "a.rule"]


@pytest.mark.parametrize(("name", "merged"), [("OMP_NUM_THREADS", True), ("HIP_VISIBLE_DEVICES", False)])
def test_a_cure_is_tried_on_other_failures_unless_it_could_reveal_a_device(name, merged):
    scenario = Scenario(Root(), env=Environment({name: "1"}))

    class FailsWhileSet:
        notes = ()

        def run(self, canary):
            return Outcome("error" if name in canary.scenario.env else "passed")

    cure = Remedy("Unset it", (Change("unset-variable", name),), tested=True)
    diagnoses = [
        Diagnosis(finding("a.rule", remedies=(cure,))),
        Diagnosis(finding("b.rule"), Trial.of(Canary(scenario))),
    ]
    findings = merge_by_cure(Lab(FailsWhileSet()), diagnoses)
    assert [each.explains for each in findings] == ([("b.rule:x",)] if merged else [(), ()])


def test_a_suspicion_does_not_take_in_a_fault():
    cure = Remedy("Unset it", (Change("unset-variable", "OMP_NUM_THREADS"),), tested=True)
    suspicion = Diagnosis(finding("a.rule", verdict="suspected", remedies=(cure,)))
    scenario = Scenario(Root(), env=Environment({"OMP_NUM_THREADS": "1"}))

    class FailsWhileSet:
        def run(self, canary):
            return Outcome("error" if "OMP_NUM_THREADS" in canary.scenario.env else "passed")

    fault = Diagnosis(finding("b.rule"), Trial.of(Canary(scenario)))
    findings = merge_by_cure(Lab(FailsWhileSet()), [suspicion, fault])
    assert [each.id for each in findings if each.is_fault] == ["b.rule"]


@pytest.mark.parametrize(("failures", "cause_kind"), [(1, "unknown"), (99, "setting")])
def test_a_setting_is_not_blamed_for_a_failure_that_comes_and_goes(failures, cause_kind):
    scenario = Scenario(Root(), env=Environment({"OMP_NUM_THREADS": "1"}))
    runs = count()

    class FailsAtFirst:
        def run(self, canary):
            fails = "OMP_NUM_THREADS" in canary.scenario.env and next(runs) < failures
            return Outcome("error" if fails else "passed", recipe=canary.label)

    lab = Lab(FailsAtFirst())
    proof = lab.prove(Canary(scenario, label="trial"), Canary(Scenario(Root()), label="control"))
    found = finding("a.rule", verdict=proof.verdict, experiments=proof.experiments, cause_kind="unknown")
    audit = SimpleNamespace(lab=lab, trials={}, targets=[Target("host", None, scenario)])
    assert diagnose(audit, found).finding.cause_kind == cause_kind
