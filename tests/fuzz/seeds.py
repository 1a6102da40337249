"""Well-formed inputs for each parser, from which the fuzzer starts."""

import shutil
import struct
from pathlib import Path

from envaudit.data import tomllib
from envaudit.report.render import render
from tests.support import amdtree, bundles, cc, debs, fatbins, nvidiatree, reports, rpms
from tests.support.elfwriter import Image, Sym

_TESTS = Path(__file__).parents[1]
CONTENTS = {
    "soname": "libx.so",
    "needed": ["libc.so.6"],
    "rpath": "$ORIGIN",
    "defines": [Sym("f", "V1", use="call"), "g"],
    "uses": [Sym("puts", "GLIBC_2.2.5", "libc.so.6"), "h"],
    "flags": ["static-tls"],
    "tls": (4000, 8),
    "x86_level": 1,
}


def elf(folder):
    source = "int puts(const char *); __thread int g; int f(void) { return puts(0) + g; }"
    source += "int fesetround(int); __attribute__((constructor)) void c(void) { fesetround(0x400); }"
    compiled = cc.library(folder / "libx.so", source, "-s", "-Wl,-z,noseparate-code,-z,norelro")
    styles = (("x86_64", "gnu"), ("x86_64", "sysv"), ("ppc", "gnu"))
    return [compiled.read_bytes(), *(Image(machine=m, hash_style=s, **CONTENTS).build() for m, s in styles)]


linker = elf


def linker_cache(_):
    old = b"ld.so-1.7.0\0" + struct.pack("<4I", 1, 0x303, 0, 2) + b"a\0/a\0"
    head = b"glibc-ld.so.cache1.1" + struct.pack("<IIB3xI12x", 1, 8, 2, 80)
    entry = struct.pack("<iII4xQ", 0x303, 72, 74, 1 << 62) + b"a\0/a\0v2\0"
    return [old, head + entry + struct.pack("<7I", 0xEAA42174, 1, 1, 0, 104, 4, 77)]


def fatbin(_):
    return [fatbins.fatbin("sm_80", "compute_90a", "lto_100f") + bytes(8) + fatbins.fatbin("sm_52")]


def bundle(_):
    plain = bundles.bundle("gfx803", "gfx90a:sramecc+:xnack-", "gfx10-3-generic")
    packed = [bundles.compressed(plain, version, how) for version in (1, 2, 3) for how in ("zlib", "zstd")]
    return [each * 2 for each in (plain, *packed)]


def bitcode(_):
    return [amdtree.bitcode("LLVM15.0.6")]


def manifest(_):
    icd = '{"file_format_version": "1.0.1", "ICD": {"library_path": "./a.so", "api_version": "1.3.0"}}'
    return [b"liba.so\n", b"\xef\xbb\xbfliba.so \r\n# note", icd.encode(), icd.encode("utf-16")]


def log(_):
    files = sorted(_TESTS.glob("triage/logs/*.toml"))
    return [log["text"].encode() for file in files for log in tomllib.loads(file.read_text())["log"]]


def transactions(_):
    return [
        b"Start-Date: 2020-06-15  12:00:00\nCommandline: apt upgrade\nUpgrade: a:amd64 (1, 2)\n"
        b"Install: b:amd64 (1, automatic)\nRemove: c:i386 (3)\nEnd-Date: 2020-06-15  12:00:09\n",
        b"[2020-06-15T12:00:01+0200] [ALPM] transaction started\n"
        b"[2020-06-15T12:00:02+0200] [ALPM] upgraded mesa (1:24.0-1 -> 1:24.1-1)\n"
        b"[2020-06-15T12:00:03+0200] [ALPM] transaction completed\n",
    ]


def report(_):
    return [(_TESTS / "history/report-v1.json").read_bytes(), render(reports.full_report(), "json").encode()]


def waivers(_):
    return [b'[[waiver]]\nkey = "linkage.*"\nreason = "known"\nexpires = 2030-01-31\n']


def package(folder):
    files = {"/usr/a": "text" * 9, "/usr/l": rpms.Link("a")}
    paths = [debs.build_wheel(folder, "a", "1", {"a/b.py": "text"}, requires=["b>=1; os_name == 'posix'"])]
    paths += [
        debs.build_deb(folder, "a", f"1{how}", files, compression=how, Depends="b") for how in ("", "xz")
    ]
    if shutil.which("rpmbuild"):
        paths.append(rpms.build_rpm(folder, "a", "1", files, payload="w0.ufdio"))
    return [path.read_bytes() for path in paths]


def unit(_):
    return [
        b'[Service]\nExecStart=-/bin/%p "a b" $A ${B}\nEnvironment="A=1 \\x41" B=2\nLimitAS=1G:2G\nUser=0\n'
        b"EnvironmentFile=/etc/default/a\nWorkingDirectory=~\nDeviceAllow=char-drm rw\nBindPaths=-/a:/b\n"
    ]


def kernel_spec(_):
    return [b'{"argv": ["python", "{resource_dir}/k.py"], "env": {"A": "${B}"}, "metadata": {}}']


def script(_):
    return [
        b'here=$(dirname "$(readlink -f "$0")")\nexport A="$here/../lib${A:+:$A}"\ncd /\n'
        b'unset B; exec env -u C D=${D:-1} /bin/true "$@"\n'
    ]


def boot_menu(_):
    return [
        b"set default=\"1>a\"\nblscfg\nsubmenu 'b' {\nmenuentry 'c' --id a {\nlinux /vmlinuz-1\n}\n}\n",
        b"default a*\nversion 1\nsort-key a\nnext_entry=0\n",
    ]


def specification(_):
    return [
        nvidiatree.cdi_specification().encode(),
        b'{"kind": "nvidia.com/gpu", "devices": [{"name": "0"}]}',
    ]
