"""What the files say about ROCm in one target."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace

from envaudit import Reader, Target
from envaudit.toolkit import ElfError, Environment, current_user, dataclass, invoking_user

from .code import DATA_VARIABLES, Code, Toolchain, code_in, tensile_data, toolchain
from .gpus import OVERRIDE, Habits, Machine, View, hip_view, host_machine, read_machine
from .libraries import Installation, Stack, installations, stack_of, stacks

# Each costs a canary on the GPU.
_MOST_SAMPLES = 3


@dataclass(frozen=True, slots=True)
class Facts:
    target: Target
    env: Environment
    machine: Machine
    habits: Habits
    """Those of the first stack."""
    view: View
    """The GPUs as HIP sees them."""
    installations: tuple[Installation, ...]
    stacks: tuple[Stack, ...]
    combined: Stack | None
    """An interpreter that has imported the modules of all the stacks, if there are several."""
    toolchain: Toolchain | None
    own_code: tuple[Code, ...]
    library_code: tuple[Code, ...]
    """That of the other files that the stacks load."""
    tensile_data: Mapping[str, Code | None]
    """For each copy of rocBLAS and of hipBLASLt, by its real path."""
    modelled: bool
    """The linker model knows what the target loads."""
    on_debian: bool

    def copies(self, role: str | None) -> list[str]:
        """The real paths of all the installed libraries with this role."""
        paths = (path for each in self.installations for path in each.libraries.get(role or "", ()))
        return list(dict.fromkeys(paths))

    def code_of(self, stack: Stack) -> list[Code]:
        loaded = {obj.path for obj in stack.objects}
        return [*self.own_code, *(code for code in self.library_code if code.path in loaded)]

    def samples_of(self, stack: Stack) -> list[Code]:
        """Files of the stack with code for all the GPUs: one of each folder, whose files are built alike."""
        loaded, chosen = {obj.path for obj in stack.objects}, dict[str, Code]()
        for code in self.code_of(stack):
            if code.path in loaded and code.sample and not self.view.unserved_by(code.sample.targets):
                folder = os.path.dirname(code.path)
                other = chosen.setdefault(folder, code).sample
                if other and code.sample.size < other.size:
                    chosen[folder] = code
        return list(chosen.values())[:_MOST_SAMPLES]


def habits_of(stack: Stack) -> Habits:
    return Habits(
        overrides_one_gpu=_overrides_one_gpu(stack),
        # Seen in 5.2. Since 5.6 at the latest, clr takes an empty value for a blank.
        empty_list_hides=not stack.hip_is_before(5, 3),
        takes_portable=not stack.hip_is_before(6, 4),
        # Seen in 5.2 and 6.0, and still in the source of 6.2.2 (hipamd/src/hip_fatbin.cpp).
        needs_code_for_all=stack.hip_is_before(6, 3),
    )


def _overrides_one_gpu(stack: Stack) -> bool:
    """Asked of the thunk itself, since distributions pair it with a HIP of another release."""
    names = ("libhsakmt", "libhsa-runtime64")
    for thunk in (obj.elf for obj in stack.objects if os.path.basename(obj.path).startswith(names)):
        with contextlib.suppress(ElfError):
            if thunk.contains(OVERRIDE.encode()):
                return thunk.contains(f"{OVERRIDE}_%".encode())
    return True


def gather(reader: Reader, target: Target) -> Facts:
    root, linker, env = reader.root, reader.linker, target.scenario.env
    if not (root.live or root.image or target.pid):
        # Another root has no variables of its own, and would inherit the user's if it were entered.
        env = Environment({**reader.env, **env})
    user = invoking_user(reader.env) or current_user(reader.env)
    if reader.host:
        machine = host_machine(reader.host)
    else:
        machine = reader.once("rocm.machine", lambda: read_machine(root, user))
    installed = installations(reader, target)
    found = stacks(reader, target, installed)
    combined = None
    if target.kind == "python" and len(found) > 1:
        opens = dict.fromkeys(request for stack in found for request in stack.scenario.opens)
        combined = stack_of(reader, replace(found[0].scenario, opens=tuple(opens)))
    own_code = tuple(code_in(linker, target.files)) if found or target.kind == "folder" else ()
    own_paths = {code.path for code in own_code}
    loaded = [obj.path for stack in found for obj in stack.objects if obj.path not in own_paths]
    blas = [path for each in installed for path in each.libraries.get("rocblas", ())]
    blas += [library.path for stack in found for role in DATA_VARIABLES if (library := stack.first(role))]
    habits = habits_of(found[0]) if found and machine.nodes else Habits()
    may_compile = target.kind == "host" or (target.prefix and found)
    return Facts(
        target=target,
        env=env,
        machine=machine,
        habits=habits,
        view=hip_view(machine, habits, env),
        installations=installed,
        stacks=found,
        combined=combined,
        toolchain=toolchain(reader, target, env) if may_compile else None,
        own_code=own_code,
        library_code=tuple(code_in(linker, loaded)),
        tensile_data={path: tensile_data(root, path, env) for path in dict.fromkeys(blas) if found},
        modelled=not linker.load(target.scenario).unmodelled,
        on_debian=root.exists("/etc/debian_version"),
    )
