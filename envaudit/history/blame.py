"""Which package changes and transactions lie behind a finding or a difference."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..audit.findings import command
from ..host.packages import Owners
from ..host.root import Root
from ..linker import Linker
from ..report.records import Difference, Evidence, Finding, Package, PackageChange, Report, Transaction
from ..report.sections import package_change
from ..report.words import listed
from ..scenario import Environment, Scenario
from .dropped_symbols import former_suppliers
from .inventory import items_of


class ChangedFiles:
    """What the machine's own files show of the changes `since` the old report."""

    def __init__(self, new: Report, since: float) -> None:
        root = Root(new.scope.root)
        self._linker, self._owners, self._since = Linker(root), Owners(root), since
        self._start = Scenario(root, env=Environment(new.host.variables if root.live else {}))

    def suppliers(self, finding: Finding) -> set[str]:
        """The packages of the changed libraries that may have dropped the finding's symbols."""
        return {package.name for package in self._former_suppliers(finding).values() if package}

    def unowned(self, finding: Finding) -> list[str]:
        """The finding's files that no package owns, and that changed after the second of the old report."""
        paths = [culprit.path for culprit in finding.culprits if culprit.package is None]
        paths += [path for path, owner in self._former_suppliers(finding).items() if owner is None]
        statuses = {path: self._linker.root.stat(path) for path in paths}
        return [path for path, status in statuses.items() if status and status.st_ctime >= self._since + 1]

    def _former_suppliers(self, finding: Finding) -> dict[str, Package | None]:
        return self._owners.of(sorted(former_suppliers(self._start, self._linker, finding, self._since)))


class Blame:
    """The package changes between two reports, and which of them lie behind a difference."""

    def __init__(
        self, old: Report, new: Report, transactions: Sequence[Transaction], files: ChangedFiles | None
    ) -> None:
        """`files` is None away from the machine that made the reports."""
        self._files = files
        self._old, self._new, self.transactions = old, new, tuple(transactions)
        self._changes: dict[str, PackageChange] = {}
        for change in (change for transaction in transactions for change in transaction.packages):
            first = self._changes.get(change.name, change)
            self._changes[change.name] = replace(change, old=first.old)
        # pip, conda and a bare `rpm` or `dpkg` leave no transaction, but the reports show their work.
        before = versions(old)
        for name, package in versions(new).items():
            if name in before and before[name].version != package.version:
                change = PackageChange(name, package.manager, before[name].version, package.version)
                self._changes.setdefault(name, change)

    @property
    def installed(self) -> set[str]:
        return {name for name, change in self._changes.items() if change.old is None and change.new}

    @property
    def removed(self) -> set[str]:
        return {name for name, change in self._changes.items() if change.new is None and change.old}

    def of_item(self, difference: Difference) -> Difference:
        """The difference in the inventory, with the package changes and transactions behind it."""
        items = [*items_of(self._old, difference), *items_of(self._new, difference)]
        names = {item.package.name for item in items if item.package}
        if not names and items and items[0].kind == "device":
            # A device has no file. It goes with the drivers of its probe.
            names = self._drivers(items[0].probe)
        return self._attributed(difference, names)

    def of_finding(self, finding: Finding, old: str | None, new: str | None) -> Difference:
        """The finding's change from the state `old` to `new`, with the changes behind it."""
        paths = {culprit.path for culprit in finding.culprits}
        wanted = {evidence.name for evidence in finding.evidence if evidence.bad and evidence.name}
        items = (*self._old.inventory, *self._new.inventory)
        owners = [culprit.package for culprit in finding.culprits]
        owners += [item.package for item in items if item.path in paths or item.name in wanted]
        names = {package.name for package in owners if package}
        # The owner of a library that is gone is on record only if a report listed it.
        names |= {name for name in self._changes for library in wanted if _could_supply(name, library)}
        if self._files and self._changes:
            names |= self._files.suppliers(finding)
        if not paths:
            names |= self._drivers(finding.probe)
        plain = Difference("finding", finding.key, old, new, finding.target)
        attributed = self._attributed(plain, names)
        # A transaction from the very second of the old report may have preceded it, and so gives way.
        times = {each.started for each in self.transactions if each.id in attributed.transactions}
        if times == {self._old.created} and self._files and self._files.unowned(finding):
            return plain
        return attributed

    def explained(self, finding: Finding, part: Finding, cause: Difference) -> Finding:
        """The finding, with a note on the change behind its new `part`, and a remedy that takes it back."""
        behind = [each for each in self.transactions if each.id in cause.transactions]
        if cause.packages:
            where = f", in {listed(f'{t.tool} transaction {t.id}' for t in behind)}" if behind else ""
            note = f"new since {listed(map(package_change, cause.packages), 4)}{where}"
        elif self._files and (unowned := self._files.unowned(part)):
            note = f"new since a change to {listed(unowned, 2)}, which no package owns"
        elif len(self.transactions) == 1:
            only = self.transactions[0]
            behind = [only] if self._may_be_behind(part) else []
            note = f"none of its files' packages changed; the one {only.tool} transaction was {only.id}"
        else:
            return finding
        undo = [command(f"Take the transaction back: {t.undo}", t.undo) for t in behind[::-1] if t.undo]
        return replace(
            finding, evidence=(Evidence("note", note), *finding.evidence), remedies=(*finding.remedies, *undo)
        )

    def _may_be_behind(self, finding: Finding) -> bool:
        """Whether a transaction that touched none of its files is still the likeliest cause."""
        if self._old.host.variables != self._new.host.variables:
            return False
        # A crash may come from any file. A linkage finding names all of its own, but for one that is gone.
        gone = any(edge.bad and edge.kind == "load" and edge.target is None for edge in finding.evidence)
        return finding.probe != "linkage" or (gone and bool(self.removed))

    def _drivers(self, probe: str) -> set[str]:
        items = (*self._old.inventory, *self._new.inventory)
        return {i.package.name for i in items if i.probe == probe and i.kind == "driver" and i.package}

    def _attributed(self, difference: Difference, names: Iterable[str]) -> Difference:
        changed = sorted(self._changes.keys() & set(names))
        ids = (t.id for t in self.transactions if any(change.name in changed for change in t.packages))
        packages = tuple(self._changes[name] for name in changed) or difference.packages
        return replace(difference, packages=packages, transactions=tuple(ids))


def versions(report: Report) -> dict[str, Package]:
    """The packages that the report names, without any of which it shows several releases."""
    owners = [item.package for item in report.inventory]
    owners += [culprit.package for finding in report.findings for culprit in finding.culprits]
    found: dict[str, set[Package]] = {}
    for package in filter(None, owners):
        found.setdefault(package.name, set()).add(package)
    return {name: next(iter(releases)) for name, releases in found.items() if len(releases) == 1}


def _could_supply(package: str, library: str) -> bool:
    """Whether it is named as distributions name the package of libfoo.so.1: libfoo1, libfoo, foo-libs."""
    stem = re.match(r"lib(.+?)[-0-9.]*\.so(\.|$)", library.lower().replace("_", "-"))
    pattern = rf"(lib)?{re.escape(stem[1])}[-0-9.]*(t64|-libs?)?" if stem else None
    return bool(pattern and re.fullmatch(pattern, package.lower().replace("_", "-")))
