"""How a probe describes its loader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from envaudit import Change, Scenario
from envaudit.toolkit import ElfFile, Root

MANIFEST_LIMIT = 1 << 20
REFUSED = "refused"
"""The fact that every device refused to start: "software" if that kind was among them, or "hardware"."""
DROPPED = "dropped"
"""The fact that the error is one that the loader keeps to itself, going on without that vendor or layer."""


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
    off: Change
    """The change that leaves it out."""
    manifest: str | None = None
    flaw: Flaw | None = None
    layer: str | None = None
    """A layer's name."""
    switch: tuple[str, str] | None = None
    """The variable and value that turn an implicit layer off. Any other layer is on while it is listed."""
    bundled: bool = False
    """Its manifest lies in a `Bundle`, where no private folder hides it."""

    @property
    def origin(self) -> str:
        """The manifest, or the variable that names the library."""
        return self.manifest or self.off.subject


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
    """Of the probe, and of its driver in `kernels/`."""
    title: str
    noun: str
    """What its documents call a vendor."""
    soname: str
    entry_point: str
    discover: Callable[[ElfFile | None, Scenario], Discovery]
    """With no loader, it judges as the most forgiving one would."""
    renamed: Callable[[str, str], str]
    """A manifest's text, with another library in it."""
    folder_variable: str
    as_list: bool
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
