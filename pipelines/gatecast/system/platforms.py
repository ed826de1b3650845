"""The kinds of machine that packages are built for, in uv's names."""

import platform
import re
from dataclasses import dataclass
from typing import Self

_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_GLIBC_MINORS = (17, 28, *range(31, 41))
"""Those for which uv has a platform."""
_LACKING = {("Linux", "aarch64"): ("litert-converter", "litert-torch", "tensorflow-addons")}


@dataclass(frozen=True)
class Platform:
    system: str
    architecture: str
    release: str = ""
    """The version of glibc, or of macOS. A Linux without one has musl."""

    @classmethod
    def here(cls) -> Self:
        """Gives this machine's, without the release, which uv finds by itself."""
        return cls(platform.system(), platform.machine())

    def __str__(self) -> str:
        return f"{self.system} {self.architecture}"

    @property
    def lacking(self) -> tuple[str, ...]:
        """The packages of our locks that cannot be installed there. Toolchains leave them out."""
        return _LACKING.get((self.system, self.architecture), ())

    @property
    def has_wheels(self) -> bool:
        return self.system in ("Linux", "Darwin") and self.architecture in _ARCHITECTURES

    @property
    def wheels(self) -> str:
        """The value of uv's `--python-platform`."""
        architecture = _ARCHITECTURES[self.architecture]
        if self.system == "Darwin":
            return f"{architecture}-apple-darwin"
        if not (glibc := re.match(r"2\.(\d+)", self.release)):
            return f"{architecture}-unknown-linux-musl"
        minor = max((known for known in _GLIBC_MINORS if known <= int(glibc[1])), default=17)
        return f"{architecture}-manylinux_2_{minor}"

    def python_build(self, version: str) -> str:
        """Names the Python that uv can download for it."""
        libc = "musl" if "musl" in self.wheels else "gnu"
        system, libc = ("macos", "none") if self.system == "Darwin" else ("linux", libc)
        return f"cpython-{version}-{system}-{_ARCHITECTURES[self.architecture]}-{libc}"
