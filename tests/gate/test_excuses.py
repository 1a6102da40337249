"""Which uninstalled dependencies may account for a package's missing library."""

import pytest


@pytest.mark.parametrize(
    ("library", "dependency", "status"),
    [
        ("libdep.so.3", "new-data", 1),
        ("libdep.so.3", "libdep-doc", 1),
        ("libdep.so.3", "libdepot1", 1),
        ("libdep.so.3", "libother13", 1),
        ("libdep.so.3", "libother3", 2),
        ("libdep.so.3", "libdep3t64", 0),
        ("libq.so.1", "qlib1g", 0),
    ],
)
def test_only_a_dependency_of_its_name_excuses_a_library(bench, library, dependency, status):
    needed = bench.library(library, "int d;")
    program = bench.program("new", "int main(void) {}", "-Wl,--no-as-needed", needed)
    assert bench.check(bench.deb("new", "1", {"/usr/bin/new": program}, Depends=dependency)).status == status
