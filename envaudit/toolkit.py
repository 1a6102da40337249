"""What a probe may use besides the names of `envaudit` itself. The built-in probes use nothing else.

Each name is described where it is defined. The groups follow the files of a probe. A name's module is loaded
when the name is first imported, so that a probe pays only for what it uses.
"""

from typing import TYPE_CHECKING

from .lazy import import_on_demand

import_on_demand(globals())

if TYPE_CHECKING:
    # For facts.py: the machine, its users and its packages.
    from .audit.builds import distributions_of, frameworks, package_folders, toolkit_of, torch_build
    from .audit.cause.caches import caches_of, rows_for
    from .canary.caches import files_of
    from .data import read_table
    from .host import boot, devices, julia, kernel, kernel_log, kfd, module_builds, python
    from .host.access import may_open, mode_permits
    from .host.devices import gpus
    from .host.homes import as_owner
    from .host.installer import Installer, installer_for, installer_of
    from .host.isolation import in_container, in_job, on_wsl
    from .host.launch import Flaw, Launch
    from .host.machine import os_release
    from .host.orphans import SHARED_SITE, Orphan, orphan_at, orphaned_scripts
    from .host.packages import Owners, pip
    from .host.packages.pip import Distribution, Overwrite, in_range, normalize_name
    from .host.packages.repositories import supplier_query, suppliers
    from .host.process import MappedFile, inspect, pointed_at
    from .host.pth import parse_python
    from .host.root import Root
    from .host.user import User, current_user, group_name, invoking_user
    from .host.variables import may_change_in_canary, relevant, unlisted
    from .lazy import dataclass
    from .scenario import Cache, CacheEntry, Environment

    # isort: split
    # For facts.py: ELF files, the code in them, and what their names say.
    from .audit.names import (
        family,
        is_bundled,
        is_tagged_module,
        namespace,
        numbers,
        stable,
        stem,
        without_hash,
    )
    from .canary.demangle import demangle, without_parameters
    from .elf import ElfError, ElfFile, Symbol, bitcode, fatbin
    from .elf.bitcode import llvm_major
    from .elf.bundle import Bundle, bundles
    from .elf.code import Functions
    from .elf.fatbin import Code, Fatbin, read_fatbins, toolkit_release
    from .elf.header import PF_X, PT_LOAD
    from .elf.llvm import llvm_version

    # isort: split
    # For facts.py: the model of ld.so, and how a target loads its files.
    from .audit.cause.copies import (
        Copies,
        Copy,
        copy_loaded,
        driver_libraries,
        driver_vendor,
        is_local,
        is_stub,
        yields_to_host,
    )
    from .audit.ggml import Backend, Build, ggml_builds
    from .audit.inventory import Inventory, exports_any, imported_by, inventory_of
    from .audit.targets import Loading
    from .audit.targets.by_hand import is_named_in_source, is_opened_globally
    from .audit.targets.julia import Artifacts
    from .audit.targets.sources import OPENS_LIBRARIES, SOURCE_LIMIT, sources_of
    from .audit.targets.wrapper import find_program
    from .linker import Binding, Failure, Later, Linker, Loaded, Opened, Process, opens_of, with_later_opens
    from .linker.binding import look_up, relocation_order
    from .linker.loader import release_of

    # isort: split
    # For rules.py: records and wording.
    from .audit import kernel_faults
    from .audit.findings import refusal_evidence
    from .audit.probe import Plugin, Result
    from .report.records import Folder, FolderFile, GapKind, OutcomeKind, Setting, Severity, Verdict
    from .report.status import importance
    from .report.words import counted, listed, shell_word

    # isort: split
    # For canaries.py: stand-in processes, proofs, and components that share a process.
    from .audit import standin
    from .audit.cause.conflicts import (
        NOT_ESTABLISHED,
        ConflictCase,
        Explanation,
        explain_conflict,
        failure_verb,
    )
    from .audit.cause.search import Absent, Attempt, search
    from .audit.components import in_order, together
    from .audit.reach import where_it_is_set
    from .audit.standin import dependencies_first, python_alone, replica, without_failing_opens
    from .canary.lab import Lab, hung_on_gpu, side_by_side
    from .canary.proof import Proof, experiment
    from .canary.spec import AT_EXIT, SeenBinding, telling_frame
    from .canary.survey import Conflict, Survey

    # isort: split
    # For remedies.py.
    from .audit.builds import installer_in, offer, suiting
    from .audit.cause.candidates import Candidate, of_variables, remedy_of
    from .audit.cause.conflicts import keeping_all, leaving_one_out
    from .audit.cause.copies import preloading, redirections, removals, supplies
    from .audit.findings import advice, command, package_remedies
    from .audit.launches import drop_in
