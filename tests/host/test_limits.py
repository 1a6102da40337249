"""Resource limits that count as possible causes."""

import pytest

from envaudit.host.limits import tight_limits
from envaudit.host.root import Root

GIB = 1 << 30


@pytest.mark.parametrize(
    ("line", "file", "value", "names"),
    [
        ("0::/job/step", "job/pids.max", "40", ["pids.max"]),
        ("0::/job/step", "job/pids.max", "max", []),
        ("0::/job/step", "other/pids.max", "40", []),
        ("0::/", "memory.max", GIB // 2, ["memory.max"]),
        ("4:cpu,memory:/job", "memory/job/memory.limit_in_bytes", GIB // 2, ["memory.limit_in_bytes"]),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes", 64 * GIB, []),
    ],
)
def test_a_cgroups_limits_are_those_of_all_above_it(tmp_path, line, file, value, names):
    for path, text in {"proc/self/cgroup": line, f"sys/fs/cgroup/{file}": value}.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(f"{text}\n")
    limits = tight_limits(Root(str(tmp_path)))
    assert [limit.name for limit in limits if not limit.name.startswith("ulimit")] == names
