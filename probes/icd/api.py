"""How a probe describes its loader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field

from envaudit import Change, Scenario
from envaudit.toolkit import ElfFile, GapKind, Linker, Root, dataclass

MANIFEST_LIMIT = 1 << 20
REFUSED = "refused"
"""The fact that every device refused to start: "software" if that kind was among them, or "hardware"."""
DROPPED = "dropped"
"""The fact that the error is one that the loader keeps to itself, going on without that vendor or layer."""
ABSENT = "absent"
"""The fact that says what the machine lacks to try a vendor any further, such as a display."""


@dataclass(frozen=True, slots=True)
class Flaw:
    """What is wrong with a manifest's text."""

    text: str
    repaired: str | None = None
    """The text that was meant, where that is plain."""
    certain: bool = True
    """False where some releases of the loader forgive it."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One library that a loader is told to open."""

    library: str | None
    """The name for `dlopen`. With a flaw, the name that was meant."""
    content: str
    """The manifest that stands for it in a private folder."""
    off: Change | None
    """The change that leaves it out, if the loader knows one."""
    manifest: str | None = None
    flaw: Flaw | None = None
    layer: str | None = None
    """A layer's name."""
    switch: tuple[str, str] | None = None
    """The variable and value that turn an implicit layer off. Any other layer is on while it is listed."""
    bundled: bool = False
    """Its manifest lies in a `Bundle`, where no private folder hides it."""
    named_by: str = ""
    """Without a manifest: the variable that chooses it, or the loader that knows its name."""
    entry_points: tuple[str, ...] = ()
    """The functions of which it must export one, best first, where that is not the API's usual one."""
    backend: str | None = None
    """The path of a library that it opens in turn and cannot work without."""
    nodes: tuple[str, ...] = ()
    """The device nodes for which the loader chooses it."""

    @property
    def origin(self) -> str:
        """The manifest, variable or loader that names the library."""
        return self.manifest or self.named_by or (self.off.subject if self.off else "")


@dataclass(frozen=True, slots=True)
class BadSetting:
    """A variable that does not do what it seems meant to."""

    variable: str
    text: str
    repair: Change
    maybe_deliberate: bool = False
    """People also do this to hide every vendor."""


@dataclass(frozen=True, slots=True)
class Discovery:
    """What one loader would find, in the order in which it opens it."""

    entries: tuple[Entry, ...] = ()
    layers: tuple[Entry, ...] = ()
    bad_settings: tuple[BadSetting, ...] = ()
    lazy: bool = True
    maker: str = ""
    """Which of several loaders it is."""
    default_folder: str = ""
    """Where that loader looks while no variable names another place."""


@dataclass(frozen=True, slots=True)
class Bundle:
    """A Python package with a loader of its own, which it tells of further vendors when it is imported."""

    module: str
    """The extension module that links the loader. Its RPATH leads to those vendors."""
    variable: str
    value: str


@dataclass(frozen=True, eq=False)
class Api:
    name: str
    """Of the probe."""
    driver: str
    """Its canary's module in `kernels/`."""
    title: str
    noun: str
    """What its documents call a vendor."""
    soname: str
    entry_point: str
    discover: Callable[[Linker, ElfFile | None, Scenario], Discovery]
    """With no loader, it judges as the most forgiving one would."""
    renamed: Callable[[str, str], str] | None = None
    """A manifest's text, with another library in it."""
    folder_variable: str = ""
    """The variable that names a private folder of manifests. Empty for a loader that reads none."""
    as_list: bool = False
    library_list: str = ""
    """The variable that lists the vendors' libraries, with commas, in place of a folder.

    A loader that has neither opens one vendor for each device or display, so its steps alone select them."""
    fronts: tuple[str, ...] = ()
    """The SONAMEs of the libraries through which programs reach the loader without naming it."""
    gap_if_absent: GapKind = "partial"
    """What it means that neither the loader nor a vendor is installed."""
    overrides: tuple[str, ...] = ()
    """The variables that would add to a private folder, filter it or outrank it."""
    selectors: tuple[str, ...] = ()
    """The variables with which a user chooses vendors or devices, and may mean to choose none.

    The rule `bad-setting` may unset these, even those that host/variables.toml keeps from every search.
    It then starts no vendor that can reach a GPU."""
    can_list_only: bool = False
    """Its canary builds kernels, which is slow, and can be told to stop once it has listed the devices."""
    search_paths: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The search paths that serve other purposes too, with the folders that they hold while unset."""
    bundle: Callable[[ElfFile, Root], Bundle | None] | None = None
    """The package that a loader belongs to."""
    layer_list: str = ""
    """The variable that lists layers to switch on."""
    layers_off: Mapping[str, str | None] = field(default_factory=dict)
    """What keeps layers from being switched on in other ways."""

    def is_choice(self, changes: Iterable[Change]) -> bool:
        """Whether any of the changes is to one of the `selectors`."""
        return any(change.subject in self.selectors for change in changes)
