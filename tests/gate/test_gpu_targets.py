import pytest

from envaudit.elf.fatbin import Code
from envaudit.gate.dropped import _GpuCode


@pytest.mark.parametrize(
    ("new", "lost"),
    [
        ({Code("cubin", 80), Code("cubin", 90)}, ["sm_70"]),
        ({Code("ptx", 70)}, []),
        ({Code("cubin", 70), Code("cubin", 89), Code("ptx", 90)}, ["sm_86"]),
    ],
)
def test_an_nvidia_target_is_kept_by_older_ptx_or_a_cubin_of_its_family(new, lost):
    old = _GpuCode("old", nvidia={Code("cubin", 70), Code("cubin", 86)})
    assert _GpuCode("new", nvidia=new).lacks(old) == lost
