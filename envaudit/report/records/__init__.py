"""The records of a report. Their field names are the JSON fields: add to them, never rename."""

from .command import Bisection, CommandRun, Setting
from .experiment import Crash, Experiment, Folder, FolderFile, Frame, Open, OutcomeKind, Recipe, Role, Step
from .finding import Culprit, Evidence, Finding, Package, Severity, Verdict, Waiver
from .history import Comparison, Difference, FailedHost, Fleet, HostGroup, PackageChange, Transaction
from .inventory import Cell, Item, Table
from .remedy import Change, ChangeKind, Objection, Reach, Remedy
from .report import SCHEMA_VERSION, Checked, GapKind, Host, NotChecked, ProbeFailure, Report, Scope

__all__ = [
    "SCHEMA_VERSION",
    "Bisection",
    "Cell",
    "Change",
    "ChangeKind",
    "Checked",
    "CommandRun",
    "Comparison",
    "Crash",
    "Culprit",
    "Difference",
    "Evidence",
    "Experiment",
    "FailedHost",
    "Finding",
    "Fleet",
    "Folder",
    "FolderFile",
    "Frame",
    "GapKind",
    "Host",
    "HostGroup",
    "Item",
    "NotChecked",
    "Objection",
    "Open",
    "OutcomeKind",
    "Package",
    "PackageChange",
    "ProbeFailure",
    "Reach",
    "Recipe",
    "Remedy",
    "Report",
    "Role",
    "Scope",
    "Setting",
    "Severity",
    "Step",
    "Table",
    "Transaction",
    "Verdict",
    "Waiver",
]
