"""The canaries of one stack, the survey of its vendors or layers, and the experiments on its settings."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from envaudit import Audit, Canary, Change, Component, Outcome, Scenario, Step, Trial, stand_in
from envaudit.toolkit import (
    Absent,
    Attempt,
    Candidate,
    Folder,
    FolderFile,
    Proof,
    Setting,
    Survey,
    Verdict,
    in_order,
    may_change_in_canary,
    of_variables,
    relevant,
    search,
    together,
)

from .api import DROPPED, Api
from .facts import Stack
from .facts.vendors import Vendor

# A list variable that is empty counts as unset, so an empty list is one manifest that names nothing.
NO_VENDOR = FolderFile("none.json", "{}")


def step(stack: Stack, vendor: Vendor | None = None) -> Step:
    """The step that exercises a vendor or opens a layer. With none, it uses all that the loader finds."""
    arguments: dict[str, Any] = {"loader": stack.loader}
    if bundle := stack.resolver.bundle:
        arguments |= {"module": bundle.module, "variables": {bundle.variable: bundle.value}}
    if vendor and vendor.entry.library:
        if vendor.entry.layer:
            return Step(
                "icd", {"name": vendor.entry.library, "lazy": stack.discovery.lazy, "by": stack.loader}
            )
        arguments |= {"vendor": vendor.entry.library, "label": vendor.label, "lazy": stack.discovery.lazy}
        entry = vendor.entry
        forced = entry.named_by in stack.target.scenario.env
        particulars = {"backend": entry.backend, "nodes": list(entry.nodes), "forced": forced}
        arguments |= {name: value for name, value in particulars.items() if value}
    return Step(stack.api.driver, arguments)


def component(stack: Stack, vendor: Vendor, *, joined: bool = False) -> Component:
    """`joined` is for a process with further vendors, whose private folder has to hold this one too."""
    name, entry = stack.api.name, vendor.entry
    plain = Component(
        vendor.name, vendor.label, step(stack, vendor), vendor.files, gpu=vendor.gpu, surveyed_by=name
    )
    if stack.api.folder_variable and (stack.vendors != (vendor,) or stack.layers or joined):
        file_name = os.path.basename(entry.manifest) if entry.manifest else "vendor.icd"
        plain = _isolated(stack, plain, (FolderFile(file_name, entry.content, entry.manifest),))
    return replace(plain, start=_listing_step(plain.step)) if stack.api.can_list_only else plain


def _listing_step(whole: Step) -> Step:
    return replace(whole, arguments={**whole.arguments, "until": "devices"})


def as_configured(audit: Audit, stack: Stack, expects: tuple[str, ...] = ()) -> Canary:
    """The user's configuration, unchanged."""
    expected = [vendor for vendor in stack.vendors + stack.layers if not vendor.lost]
    steps = [step(stack, vendor) for vendor in expected]
    if all(vendor.entry.layer for vendor in expected):
        steps.insert(0, step(stack))
    # What is no loader but a whole implementation has no vendors to say whether it uses a GPU.
    gpu = any(vendor.gpu for vendor in expected) if expected else stack.machine_has_gpu
    label = f"{stack.api.title} as configured"
    return Canary(stand_in(audit, stack.target), tuple(steps), label, gpu=gpu, expects=expects)


def with_only(audit: Audit, stack: Stack, vendors: Sequence[Vendor], layers: Sequence[Vendor] = ()) -> Canary:
    """These vendors in this order, under these layers, and no others."""
    labels = [vendor.label for vendor in layers or vendors]
    members = (*vendors, *layers)
    if members == stack.vendors + stack.layers and members and not any(each.lost for each in members):
        return replace(as_configured(audit, stack), label=in_order(labels))
    components = [component(stack, vendor, joined=len(vendors) > 1) for vendor in vendors]
    if not vendors:
        loader = Component("", f"the {stack.api.title} loader", step(stack), ())
        files = (NO_VENDOR,) if stack.api.as_list else ()
        components = [_isolated(stack, loader, files) if stack.api.folder_variable else loader]
    scenario = stand_in(audit, stack.target)
    if stack.api.library_list:
        # An empty name would make the loader open the program itself.
        libraries = ",".join(vendor.entry.library or "" for vendor in vendors) or "none"
        scenario = scenario.setting(**{stack.api.library_list: libraries})
    canary = together(scenario, components)
    if not layers:
        return canary
    scenario = canary.scenario.setting(**_layer_variables(stack, layers))
    steps = (*canary.steps, *(step(stack, layer) for layer in layers))
    return replace(canary, scenario=scenario, steps=steps, label=in_order(labels))


def with_arguments(api: Api, canary: Canary, **more: object) -> Canary:
    """The canary with more arguments for the API's driver. The steps that open layers stay as they are."""
    steps = (
        replace(s, arguments={**s.arguments, **more}) if s.driver == api.driver else s for s in canary.steps
    )
    return replace(canary, steps=tuple(steps))


def listing(api: Api, canary: Canary) -> Canary:
    """The same canary, stopping once it has the devices, where the API's driver can."""
    return with_arguments(api, canary, until="devices") if api.can_list_only else canary


def _isolated(stack: Stack, plain: Component, files: tuple[FolderFile, ...]) -> Component:
    """The component with a private folder of these manifests, and with no layer."""
    variables = {**dict.fromkeys(stack.api.overrides), **_layer_variables(stack, ())}
    folder = Folder(stack.api.folder_variable, files, stack.api.as_list)
    arguments = {name: value for name, value in plain.step.arguments.items() if name != "variables"}
    own_step = replace(plain.step, arguments=arguments)
    return replace(plain, step=own_step, folder=folder, variables=tuple(variables.items()))


def _layer_variables(stack: Stack, wanted: Sequence[Vendor]) -> dict[str, str | None]:
    """The variables that switch these layers on, and all others off."""
    if not stack.layers:
        return {}
    listed = [layer.entry.layer or "" for layer in wanted if not layer.entry.switch]
    variables = {**stack.api.layers_off, stack.api.layer_list: ":".join(listed) or None}
    # Layers can share a switch, and then those that are wanted decide.
    for layer in (*stack.layers, *wanted):
        if switch := layer.entry.switch:
            variables[switch[0]] = None if layer in wanted else switch[1]
    return variables


class VendorSurvey(Survey[Vendor]):
    """A survey of a stack's vendors with no layer, or of its layers over the vendors `below`."""

    def __init__(self, audit: Audit, stack: Stack, below: Sequence[Vendor] | None = None) -> None:
        self.audit, self.stack, self._below = audit, stack, below
        self.noun = stack.api.noun if below is None else "layer"
        self.members = stack.vendors if below is None else stack.layers
        configured = with_every_kernel(audit, stack) if below is None else None
        self.lists_only = bool(configured and _is_proved_on_gpu(audit.lab.run(configured), stack))
        """The runs other than the configured one only list devices."""
        named = [member for member in self.members if member.entry.library and stack.loader]
        # A layer may rename or hide devices: that is what some are for.
        super().__init__(
            audit.lab,
            named,
            self.only,
            count_devices=below is None,
            cut_short=self._only_listing,
            works_in=lambda _: configured,
        )

    def _only_listing(self, canary: Canary, member: Vendor) -> Canary:
        """The canary in which this vendor's devices are listed and not used."""
        if not self.stack.api.can_list_only:
            return canary
        steps = (
            _listing_step(each) if each.arguments.get("vendor") == member.entry.library else each
            for each in canary.steps
        )
        return replace(canary, steps=tuple(steps))

    @property
    def compatible(self) -> tuple[Vendor, ...]:
        """As many of the members that work in full as can share a process."""
        return self.peaceful((), (member for member in self.working if member not in self.partly))

    def only(self, members: Sequence[Vendor]) -> Canary:
        """The canary of these members. With none, it is the control of each."""
        if self._below is not None:
            canary = with_only(self.audit, self.stack, self._below, members)
            return canary if members else replace(canary, label="without layers")
        canary = with_only(self.audit, self.stack, members)
        repeats = self.lists_only and canary != as_configured(self.audit, self.stack)
        return listing(self.stack.api, canary) if repeats else canary

    def trial(self, member: Vendor, **more: object) -> Trial:
        """The member alone, with `more` arguments for the API's driver.

        Without manifests, a changed scenario may lead to another loader, vendor or back end.
        """
        audit, stack = self.audit, self.stack
        canary = with_arguments(stack.api, self.only([member]), **more)
        if stack.api.folder_variable:
            return Trial.of(canary)

        def build(scenario: Scenario) -> Canary | None:
            if scenario == stack.target.scenario:
                return canary
            changed = stack.in_scenario(scenario)
            if not (changed.loader and changed.usable):
                return None
            same = [
                v for v in changed.vendors if (v.name, v.entry.origin) == (member.name, member.entry.origin)
            ]
            return with_arguments(stack.api, with_only(audit, changed, same or changed.usable), **more)

        return Trial(stack.target.scenario, build)

    def outcome(self, member: Vendor) -> Outcome:
        """How the member did alone."""
        return self.alone.get(member) or Outcome("unavailable", "there is nothing to run")

    def is_broken(self, member: Vendor) -> bool:
        """Whether it fails alone in a way that programs would notice."""
        return self.outcome(member).failed and DROPPED not in self.outcome(member).facts

    def prove_alone(self, member: Vendor, trial: Canary) -> Proof:
        return self.for_target(self.audit.lab.prove(trial, self.only(())), [member])

    def for_target(self, proof: Proof, members: Sequence[Vendor]) -> Proof:
        """The proof, lowered to "suspected" if the target would load other files for these members."""
        target = self.stack.target
        if proof.verdict not in ("confirmed", "cleared") or target.kind not in ("program", "process"):
            return proof
        resolver = replace(self.stack.resolver, scenario=stand_in(self.audit, target))
        for member in members:
            in_canary = resolver.vendor(member.entry)
            if odd := set(member.loads) ^ set(in_canary.loads if in_canary else ()):
                caveat = f"the canary and the target do not both load {min(odd)}"
                return replace(proof, verdict="suspected", caveat=caveat)
        return proof


def with_every_kernel(audit: Audit, stack: Stack) -> Canary | None:
    """The configured run, where its pass may spare the vendors from building their kernels again."""
    may_spare = stack.api.can_list_only and stack.loader and not audit.options.thorough
    return as_configured(audit, stack) if may_spare else None


def _is_proved_on_gpu(configured: Outcome, stack: Stack) -> bool:
    """Whether the configured run has said all that further builds would, which on a GPU take turns.

    Every vendor must have run its kernel beside the others, and no two may bring a shared LLVM, which is
    what makes the order of builds matter.
    """
    compilers = [v for v in stack.vendors if any(os.path.basename(p).startswith("libLLVM") for p in v.loads)]
    all_ran = configured.passed and "skipped" not in configured.facts
    return all_ran and bool(configured.gpus) and len(compilers) < 2


def prove_dropped(survey: VendorSurvey, vendor: Vendor, repairs: Sequence[Vendor]) -> Proof | None:
    """The proof that the loader passes over this vendor or layer. None if the loader takes it."""
    lab, flaw = survey.audit.lab, vendor.entry.flaw
    if not (vendor.lost or flaw or DROPPED in survey.outcome(vendor).facts):
        return None
    expected = Proof("predicted" if vendor.lost else "suspected")
    if vendor not in survey.alone:
        return expected
    mended = (replace(survey.only([each]), label=f"{each.label} with a mended manifest") for each in repairs)
    control = next((canary for canary in mended if lab.run(canary).passed), survey.only(()))
    trial = replace(survey.only([vendor]), expects=() if vendor.entry.layer else lab.run(control).devices)
    if not lab.run(trial).passed:
        return lab.prove(trial, control, otherwise=expected.verdict)
    if (lab.run(trial).devices and not vendor.entry.layer) or not flaw:
        return None
    return replace(expected, caveat="it offers no device here, so no trial can show the loss")


def prove_hidden(audit: Audit, stack: Stack, control: Canary, label: str, otherwise: Verdict) -> Proof:
    """The proof that the user's configuration lacks devices that the control has."""
    lab, control = audit.lab, replace(control, label=label)
    trial = as_configured(audit, stack, expects=lab.run(control).devices)
    if lab.run(trial).failed and lab.run(control).passed:
        return lab.prove(trial, control, otherwise=otherwise)
    return Proof(otherwise)


def after(audit: Audit, stack: Stack, changes: Sequence[Change]) -> Canary | None:
    """The canary that lists the devices after the changes. None if there is no vendor to start.

    If they undo a choice of the user's, every vendor that may reach a GPU stays out.
    """
    changed = stack.changed(changes)
    vendors, canary = changed.usable, as_configured(audit, changed)
    if canary.gpu and stack.api.is_choice(changes):
        vendors = [vendor for vendor in vendors if not vendor.gpu]
        canary = with_only(audit, changed, vendors)
    return listing(stack.api, canary) if vendors else None


def changes_that_give_a_device(audit: Audit, stack: Stack, *, selectors: bool) -> list[Change]:
    """The fewest changes of variables after which a stack with no device has one. Empty if none do."""

    def gives_device(changes: Sequence[Change]) -> bool:
        canary = None if audit.lab.closed_because else after(audit, stack, changes)
        return bool(canary and audit.lab.run(canary).passed and audit.lab.run(canary).devices)

    return _fewest(stack, gives_device, selectors=selectors)


def changes_that_reveal_an_untried_vendor(audit: Audit, stack: Stack) -> list[Change]:
    """The fewest changes of variables after which the loader finds a vendor that may not be started."""
    closed = audit.lab.closed_because
    if closed and stack.vendors:
        return []

    def reveals(changes: Sequence[Change]) -> bool:
        chosen = stack.api.is_choice(changes)
        return any(closed or (vendor.gpu and chosen) for vendor in stack.revealed_by(changes))

    return _fewest(stack, reveals, selectors=True)


def _fewest(stack: Stack, works: Callable[[Sequence[Change]], bool], *, selectors: bool) -> list[Change]:
    """Of several cures, the one that brings in the fewest other vendors is nearest to the cause."""

    def run(absent: Absent) -> Attempt:
        changes = [each.off for each in absent]
        # Losing every vendor is another failure: a variable may lead to them, while a second one is at fault.
        has_vendors = bool((stack.changed(changes) if changes else stack).usable)
        return Attempt(bool(changes) and works(changes), manner=has_vendors, crashed=False)

    found = search(_candidates(stack, selectors=selectors), run)
    cures = ([each.off for each in cure] for cure in found.cures)
    return min(cures, key=lambda changes: len(stack.revealed_by(changes)), default=[])


def _candidates(stack: Stack, *, selectors: bool) -> list[Candidate]:
    """Those of any cause search, the API's search paths, and on request its selectors."""
    scenario, env = stack.target.scenario, stack.target.scenario.env
    changes = [Change("unset-variable", name) for name in stack.api.selectors if selectors and name in env]
    # A search path that is set replaces its default, which whoever set it seldom means to lose.
    for name, default in stack.api.search_paths.items():
        entries = env.entries(name)
        lacking = [folder for folder in default if folder not in {entry.rstrip("/") for entry in entries}]
        if entries and lacking:
            changes.append(Change("set-variable", name, ":".join([*entries, *lacking])))
    pool = of_variables(scenario, filter(may_change_in_canary, relevant(env)))
    pool += [Candidate(Setting("variable", each.subject, env[each.subject]), each) for each in changes]
    # A variable that names what is not there has a finding of its own.
    reported = {setting.variable for setting in stack.discovery.bad_settings}
    return [candidate for candidate in pool if candidate.off.subject not in reported]
