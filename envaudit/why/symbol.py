"""Explains the loader's lookup of a symbol, file by file."""

from __future__ import annotations

from ..canary.demangle import demangle
from ..elf import ElfError
from ..linker import Binding, Loaded
from ..report.why import Lookup, Loser, Visit
from .prediction import Prediction, Results, file_name


def lookups(prediction: Prediction, name: str, version: str | None) -> Results:
    """The lookup of each file that refers to the symbol. Files that also define it come last."""
    users = [obj for obj in prediction.objects if _refers(obj, name, version)]
    for user in sorted(users, key=lambda obj: obj.role != "program" and obj.elf.defines(name)):
        yield from _explain(prediction, prediction.process.binding(user, name), used=True)


def by_dlsym(prediction: Prediction, name: str) -> Results:
    """What `dlsym` would give to the file that was opened last, or else to the program."""
    process = prediction.process
    own = [opened for opened in process.opened[: len(process.opened) - len(prediction.later)] if opened.group]
    asker = own[-1].group[0] if own else process.program or process.global_scope[0]
    yield from _explain(prediction, process.binding(asker, name), used=False)


def _refers(obj: Loaded, name: str, version: str | None) -> bool:
    try:
        named = name in obj.elf.imports or name in obj.elf.exports
        reference = obj.elf.referenced.get(name) if named else None
    except ElfError:
        return False
    return reference is not None and version in (None, reference.symbol.version)


def _explain(prediction: Prediction, binding: Binding, *, used: bool) -> Results:
    user, symbol, provider = binding.consumer, binding.symbol, binding.provider
    scope = prediction.process.scope(user)
    scope = scope if provider in scope else prediction.process.scope(user, late=True)
    visits = tuple(_visit(prediction, obj, binding) for obj in scope)
    (readable,) = demangle([symbol.name])
    needed = used and not provider and not symbol.weak
    failures = (f for f in prediction.process.failures if f.requester is user)
    yield Lookup(
        symbol.name,
        provider.path if provider else None,
        _reason(prediction, binding, visits, used=used),
        prediction.chain(user if used else None),
        visits,
        demangled=None if readable == symbol.name else readable,
        version=symbol.version,
        used=used,
        # A library whose host is not known may be given its symbols by that host.
        fails=needed
        and prediction.process.program is not None
        and any(not prediction.is_optional(f) for f in failures),
    )
    for visit in visits:
        if visit.path and visit.result in ("hidden", "other-version"):
            yield Loser(visit.path, visit.detail or f"{file_name(provider)} is looked in first")


def _visit(prediction: Prediction, obj: Loaded, binding: Binding) -> Visit:
    symbol, how = binding.symbol, prediction.how(obj)
    if obj is binding.provider:
        return Visit(how, obj.path, "found")
    if symbol.name not in obj.elf.exports:
        return Visit(how, obj.path, "absent")
    if obj is binding.consumer and obj.role == "program":
        return Visit(how, obj.path, "same", detail="the program's copy of the variable")
    if obj.elf.exports.find(symbol.name, symbol.version):
        return Visit(how, obj.path, "hidden")
    versions = ", ".join(definition.version or "no version" for definition in obj.elf.exports[symbol.name])
    return Visit(how, obj.path, "other-version", detail=f"it has it only in {versions}")


def _reason(prediction: Prediction, binding: Binding, visits: tuple[Visit, ...], *, used: bool) -> str:
    user, symbol, provider, definition = binding
    start = "" if used else "nothing is known to ask for it; for dlsym, "
    if provider is None or definition is None:
        if symbol.weak:
            return "no file in the scope defines it, and since the reference is weak it is null"
        wanted = f" in version {symbol.version}" if symbol.version else ""
        host = "" if prediction.process.program or not used else "; the program that opens it may"
        return f"{start}no file in the scope defines it{wanted}{host}"
    if symbol.defined and symbol.visibility != "default":
        return f"it is {symbol.visibility}, so {file_name(user)} always takes its own"
    if provider is user and "symbolic" in user.elf.flags:
        return f"{file_name(user)} is linked with -Bsymbolic, so it looks in itself first"
    order = [visit.result for visit in visits if visit.result in ("found", "hidden")]
    if order[:1] != ["found"]:
        return "a unique symbol keeps its first binding, and under LD_DYNAMIC_WEAK a weak one yields"
    supplier = f"{file_name(provider)} ({prediction.how(provider)})"
    reason = f"{start}{supplier} is the first file in the scope that defines it"
    if symbol.version and not definition.version:
        reason += f", and a definition with no version satisfies a reference to {symbol.version}"
    return reason
