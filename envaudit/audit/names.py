"""What the names of libraries and symbols say."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

# A wheel's bundled library gets a hash, and an extension module the interpreter's tag.
_HASH = r"[-.][0-9a-f]{8}"
_HASHES = re.compile(rf"({_HASH})+(?=\.so)")
_PYTHON_TAG = r"\.(?P<tag>abi3t?|cpython-(?P<version>\d+t?)[a-z]*(?:-[\w-]+)?)"
_MODULE = re.compile(rf"(?P<name>\w+)(?:{_PYTHON_TAG})?\.so")
_DECORATION = re.compile(rf"({_HASH})*({_PYTHON_TAG})?\.so(\.[\w.]*)?$")
_RELEASE = re.compile(r"[-_.]r?\d[\d.]*$")
_NAMESPACE = re.compile(r"_Z(?:T[VIS])?NK?(\d+)|_*[A-Za-z][a-z0-9]+(?=[A-Z_])|_*[A-Za-z][A-Z0-9]*(?=_)")


class ModuleName(NamedTuple):
    """The parts of an extension module's file name."""

    name: str
    tag: str | None
    """Such as "abi3" or "cpython-312-x86_64-linux-gnu". Without one, the file may be a plain library."""
    version: str | None
    """That of the one interpreter which imports it, such as "312" or "313t"."""


def module_name(path: str) -> ModuleName | None:
    """None if Python would import no file of this name."""
    found = _MODULE.fullmatch(os.path.basename(path))
    return ModuleName(found["name"], found["tag"], found["version"]) if found else None


def is_tagged_module(path: str) -> bool:
    """Whether the name alone shows that the file is an extension module."""
    module = module_name(path)
    return module is not None and module.tag is not None


def stem(path: str) -> str:
    """The name less its version and decorations: "libgomp" for libgomp-a34b3233.so.1.0.0."""
    return _DECORATION.sub("", os.path.basename(path))


def without_hash(name: str) -> str:
    return _HASHES.sub("", name)


def is_bundled(name: str) -> bool:
    """Whether it has the hash that auditwheel, or PyTorch's builder, gives a library in a wheel."""
    return re.search(r"-[0-9a-f]{8}[.-]|\.[0-9a-f]{8}\.so", name) is not None


def family(path: str) -> str:
    """The stem, less a release that is part of it: "libLLVM" for libLLVM-15.so.1."""
    return _RELEASE.sub("", stem(path))


def stable(name: str) -> str:
    """A library's name for a key. A SONAME stays; what changes with each release or machine goes."""
    name = os.path.basename(name)
    return name if re.fullmatch(re.escape(stem(name)) + r"\.so(\.\d+)?", name) else stem(name)


def numbers(name: str) -> list[int]:
    """A key that sorts names by release: 6.10 comes after 6.9."""
    return [*map(int, re.findall(r"\d+", name))]


def namespace(symbol: str) -> str:
    """The prefix by which an API marks its symbols: "amdgpu", "cl", or a mangled C++ namespace."""
    found = _NAMESPACE.match(symbol)
    if found and found[1]:
        return symbol[found.start(1) : found.end() + int(found[1])]
    return found[0].lstrip("_") if found else ""
