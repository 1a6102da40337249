"""A dataclass that is finished on first use is like any other, whichever use comes first."""

import copy
import dataclasses
import inspect
import pickle
import subprocess
import sys
from typing import ClassVar

import pytest

from envaudit import lazy, toolkit
from envaudit.report.records import Culprit, Package


def point_class(decorator):
    @decorator(frozen=True, slots=True)
    class Point:
        """A place."""

        x: int
        y: int = 2
        tags: list = dataclasses.field(default_factory=list, compare=False)

        def __post_init__(self):
            object.__setattr__(self, "x", int(self.x))

    return Point


def matched(cls):
    match cls(1):
        case cls(x, y):
            return x, y


def refusal(change, *arguments):
    with pytest.raises(dataclasses.FrozenInstanceError) as caught:
        change(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    "use",
    [
        lambda cls: repr(cls("1")),
        lambda cls: (cls(1) == cls(1, 2, ["a"]), cls(1) == cls(2), cls(1) == (1, 2), hash(cls(1))),
        lambda cls: [(field.name, field.default) for field in dataclasses.fields(cls)],
        lambda cls: dataclasses.asdict(dataclasses.replace(copy.deepcopy(cls(1)), y=3)),
        lambda cls: (str(inspect.signature(cls)), cls.__doc__, cls.__qualname__, cls.__slots__),
        lambda cls: (refusal(setattr, cls(1), "x", 2), refusal(delattr, cls(1), "x")),
        lambda cls: repr(dataclasses.make_dataclass("Solid", [("z", int, 3)], bases=(cls,), frozen=True)(1)),
        lambda cls: repr(type("Plain", (cls,), {})(1)),
        matched,
    ],
)
def test_it_behaves_as_the_standard_one(use):
    assert use(point_class(lazy.dataclass)) == use(point_class(dataclasses.dataclass))


def test_it_has_all_that_this_python_generates():
    # Python 3.10 leaves the descriptor behind, though the class has no such slot.
    assert set(vars(point_class(dataclasses.dataclass))) - {"__weakref__"} == set(
        vars(point_class(lazy.dataclass))
    )


def test_class_variables_and_own_methods_stay():
    @lazy.dataclass(frozen=True, slots=True)
    class Counted:
        most: ClassVar[int] = 3

    @lazy.dataclass(frozen=True, slots=True)
    class Named:
        def __repr__(self):
            return "own"

    assert (Counted().most, repr(Named())) == (3, "own")


def test_a_process_that_never_made_one_can_receive_it():
    record = Culprit("/lib/a.so", Package("a", "1", "rpm"))
    reader = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer))"]
    assert subprocess.check_output(reader, input=pickle.dumps(record)).decode() == f"{record}\n"


def test_the_toolkit_refuses_a_name_that_it_lacks():
    assert (hasattr(toolkit, "Root"), hasattr(toolkit, "Trunk")) == (True, False)
