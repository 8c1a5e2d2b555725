"""From LLVM's text to code that this processor runs, by way of a cache on disk."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding
from platformdirs import user_cache_path

from mkscale.files import replacing

_MOST_FILES = 500
_CHECKSUM_BYTES = 32


def loaded(text: str, symbols: Mapping[str, int]) -> Any:
    """An engine that holds the code. `symbols` has the addresses of the functions that it calls."""
    target = binding.Target.from_triple(_triple())
    machine = target.create_target_machine(binding.get_host_cpu_name(), features(), jit=True)
    path = _cache_file(text)
    if not (code := _read(path)):
        module = binding.parse_assembly(text)
        module.data_layout = str(machine.target_data)
        _write(path, code := machine.emit_object(module))
    for name, address in symbols.items():
        binding.add_symbol(name, address)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@cache
def features() -> str:
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # On some systems, LLVM knows only the processor's name.
        return ""


@cache
def _triple() -> str:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_process_triple()


def _cache_file(text: str) -> Path:
    """The nodes of a cluster may share a home folder, and differ in all of these."""
    compiler = [llvmlite.__version__, str(binding.llvm_version_info)]
    key = "\n".join([*compiler, _triple(), binding.get_host_cpu_name(), features(), text])
    return user_cache_path("mkscale") / "kernels" / hashlib.sha256(key.encode()).hexdigest()


def _read(path: Path) -> bytes | None:
    """Damaged code would crash the process, and another user's could do anything."""
    with suppress(OSError), path.open("rb") as file:
        checksum, code = file.read(_CHECKSUM_BYTES), file.read()
        is_own = os.fstat(file.fileno()).st_uid == os.getuid()
        if is_own and hashlib.sha256(code).digest() == checksum:
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    """Where the cache cannot be written, each process compiles for itself."""
    with suppress(OSError):
        with replacing(path) as partial:
            partial.touch(0o600)
            partial.write_bytes(hashlib.sha256(code).digest() + code)
        files = sorted(path.parent.glob("[!.]*"), key=os.path.getmtime)
        for old in files[:-_MOST_FILES]:
            old.unlink()
