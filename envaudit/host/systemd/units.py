"""Finding a service's unit file and drop-ins, by the rules of systemd.unit(5)."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from ...errors import AuditError
from ...lazy import dataclass
from ..root import Root
from ..user import SUPERUSER, User, accounts, current_user, invoking_user
from .syntax import Setting, settings

_SUFFIX = ".service"
_OTHER_TYPES = (".socket", ".timer", ".target", ".mount", ".path", ".slice", ".scope", ".device", ".swap")
_LARGEST = 1 << 20
# As `systemd-analyze unit-paths` lists them, the strongest first.
_SYSTEM_FOLDERS = (
    *("/etc/systemd/system.control", "/run/systemd/system.control", "/run/systemd/transient"),
    *("/run/systemd/generator.early", "/etc/systemd/system", "/etc/systemd/system.attached"),
    *("/run/systemd/system", "/run/systemd/system.attached", "/run/systemd/generator"),
    *("/usr/local/lib/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system"),
    "/run/systemd/generator.late",
)
_USER_FOLDERS = (
    *("{config}/systemd/user.control", "{run}/systemd/user.control", "{run}/systemd/transient"),
    *("{run}/systemd/generator.early", "{config}/systemd/user", "/etc/xdg/systemd/user", "/etc/systemd/user"),
    *("{run}/systemd/user", "/run/systemd/user", "{run}/systemd/generator", "{data}/systemd/user"),
    *("/usr/local/share/systemd/user", "/usr/share/systemd/user", "/usr/local/lib/systemd/user"),
    *("/usr/lib/systemd/user", "{run}/systemd/generator.late"),
)


@dataclass(frozen=True, slots=True)
class Manager:
    """The system's service manager, or that of one user."""

    folders: tuple[str, ...] = _SYSTEM_FOLDERS
    owner: User | None = None
    config: str = "/etc"

    @property
    def scope(self) -> str:
        return "user" if self.owner else "system"


@dataclass(frozen=True, slots=True)
class Unit:
    name: str
    file: str
    manager: Manager
    drop_ins: tuple[str, ...]
    strays: tuple[str, ...]
    """The files among the drop-ins that systemd passes over, since their names do not end in `.conf`."""


def find(root: Root, wanted: str, env: Mapping[str, str], cwd: str) -> Unit:
    """The unit of this name or path. The system's comes before a user's. Raises `AuditError`."""
    name = os.path.basename(wanted)
    if name.endswith(_OTHER_TYPES):
        raise AuditError(f"--unit {wanted}: only a service starts a program; name the service behind it")
    name = name.removesuffix(_SUFFIX) + _SUFFIX
    if name.endswith(f"@{_SUFFIX}"):
        raise AuditError(f"--unit {wanted}: a template; name an instance, as in {name.replace('@', '@NAME')}")
    managers = [Manager(), *_user_managers(root, env)]
    if "/" in wanted:
        folder = os.path.dirname(os.path.normpath(os.path.join(cwd, wanted)))
        elsewhere = Manager((folder, *_SYSTEM_FOLDERS))
        managers = [next((manager for manager in managers if folder in manager.folders), elsewhere)]
    for manager in managers:
        folders = [folder] if "/" in wanted else manager.folders
        paths = (f"{each}/{file}" for file in (name, _template(name)) for each in folders)
        if path := next((path for path in paths if root.exists(path) or root.readlink(path)), None):
            return _unit(root, manager, name, path)
    raise AuditError(f"--unit {wanted}: no such service" + ("" if root.live else f" in {root.name}"))


def read(root: Root, path: str) -> str:
    """A file's text. Raises `OSError`, whose `strerror` says why systemd or this user cannot read it."""
    content = root.read_bytes(path, _LARGEST + 1)
    if len(content) > _LARGEST:
        raise OSError(0, f"it is larger than {_LARGEST >> 20} MiB")
    if b"\0" in content:
        raise OSError(0, "it holds NUL bytes, as UTF-16 does, and systemd reads only UTF-8")
    return os.fsdecode(content)


def settings_in(root: Root, paths: Iterable[str], gaps: list[str]) -> Iterator[Setting]:
    """The settings of these files in turn. One that cannot be read is added to `gaps`."""
    for path in paths:
        try:
            yield from settings(read(root, path), path)
        except OSError as error:
            gaps.append(f"{path}: {error.strerror}")


def conf_files(root: Root, folders: Iterable[str]) -> list[str]:
    """The `.conf` files in the order of their names. Of two with one name, that in the earlier folder."""
    found: dict[str, str] = {}
    for folder in folders:
        for name in root.listdir(folder):
            if name.endswith(".conf") and not name.startswith("."):
                found.setdefault(name, f"{folder}/{name}")
    return [found[name] for name in sorted(found) if root.realpath(found[name]) != os.devnull]


def specifiers(root: Root, unit: Unit) -> dict[str, str]:
    """What `%i` and the like stand for. `%h` and `%u` are the manager's, whatever `User=` says."""
    stem, owner = unit.name.removesuffix(_SUFFIX), unit.manager.owner
    prefix, _, instance = stem.partition("@")
    user, last = owner or SUPERUSER, prefix.rpartition("-")[2]
    state = f"{user.home}/.local/state"
    folders = (f"/run/user/{user.uid}", state, f"{user.home}/.cache", f"{state}/log")
    return {
        "%": "%",
        "n": unit.name,
        "N": stem,
        "p": prefix,
        "i": instance,
        "j": last,
        "P": _unescaped(prefix),
        "I": _unescaped(instance),
        "J": _unescaped(last),
        "f": f"/{_unescaped(instance or prefix)}",
        "y": unit.file,
        "Y": os.path.dirname(unit.file),
        "h": user.home,
        "u": user.name,
        "U": str(user.uid),
        "G": str(user.gid),
        "E": unit.manager.config,
        "T": "/tmp",
        "V": "/var/tmp",
        **dict(
            zip("tSCL", folders if owner else ("/run", "/var/lib", "/var/cache", "/var/log"), strict=True)
        ),
        **({"H": os.uname().nodename, "v": os.uname().release} if root.live else {}),
    }


def _unescaped(text: str) -> str:
    return re.sub(r"\\x([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), text.replace("-", "/"))


def _user_managers(root: Root, env: Mapping[str, str]) -> Iterator[Manager]:
    """That of the user who asks. In another root, that of each account with a home."""
    if root.live:
        users = [invoking_user(env) or current_user(env)]
    else:
        users, env = [user for user in accounts(root) if root.is_dir(f"{user.home}/.config")], {}
    for user in users:
        config = env.get("XDG_CONFIG_HOME") or f"{user.home}/.config"
        data = env.get("XDG_DATA_HOME") or f"{user.home}/.local/share"
        folders = (
            each.format(config=config, data=data, run=f"/run/user/{user.uid}") for each in _USER_FOLDERS
        )
        yield Manager(tuple(folders), user, config)


def _template(name: str) -> str:
    return re.sub(r"@.*", f"@{_SUFFIX}", name)


def _unit(root: Root, manager: Manager, name: str, path: str) -> Unit:
    real = root.realpath(path)
    status = root.stat(real)
    if real == os.devnull or (status and not status.st_size):
        raise AuditError(f"{name} is masked, since {path} is empty or a link to {os.devnull}")
    instance = re.search(r"@.*|$", name)

    def instantiated(file: str) -> str:
        return file.replace(f"@{_SUFFIX}", instance[0] if instance else "")

    # A link to a file of another name on the search path is an alias, and that name may be overridden.
    is_alias = os.path.dirname(real) in map(root.realpath, manager.folders)
    if is_alias and (own := instantiated(os.path.basename(real))) != name:
        files = (f"{folder}/{os.path.basename(real)}" for folder in manager.folders)
        name, path = own, next(filter(root.exists, files), real)
    aliases = (
        instantiated(entry)
        for folder in manager.folders
        for entry in root.listdir(folder)
        if entry.endswith(_SUFFIX)
        and os.path.basename(root.readlink(f"{folder}/{entry}") or "") in (name, _template(name))
    )
    names = dict.fromkeys([name, *aliases])
    folders = [f"{top}/{each}.d" for one in names for top in manager.folders for each in _drop_in_names(one)]
    strays = (f"{each}/{entry}" for each in folders for entry in root.listdir(each) if ".conf" not in entry)
    drop_ins = conf_files(root, [*folders, *(f"{top}/service.d" for top in manager.folders)])
    return Unit(name, path, manager, tuple(drop_ins), tuple(filter(root.is_file, strays)))


def _drop_in_names(name: str) -> list[str]:
    """The name, its template, and each part of it that ends in a dash, the longest first."""
    prefix = name.removesuffix(_SUFFIX).partition("@")[0]
    cuts = [prefix[: dash.end()] + _SUFFIX for dash in re.finditer("(?<=.)-", prefix)]
    return list(dict.fromkeys([name, _template(name), *reversed(cuts)]))
