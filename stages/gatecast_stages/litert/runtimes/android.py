"""An Android device, through adb and LiteRT's `benchmark_model`.

The tool gives no outputs, so those come from the interpreter on this machine.
"""

import re
import shlex
import shutil
import subprocess
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gatecast_stages.errors import InputError, StageError
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.litert.runtimes import Android
from gatecast_stages.messages.measurements import Execution, Layer, Loaded
from gatecast_stages.runner import Array

FOLDER = "/data/local/tmp/gatecast"
_NUMBER = r"(\d[\d.]*(?:e[+-]?\d+)?)"
_TIMINGS = re.compile(
    rf"Inference timings in us: Init: {_NUMBER}, First inference: {_NUMBER}, "
    rf"Warmup \(avg\): {_NUMBER}, Inference \(avg\): {_NUMBER}"
)
_MEMORY = re.compile(rf"footprint[^\n]*\(MB\): init={_NUMBER} overall={_NUMBER}")
_ASKS_FOR_DELEGATE = re.compile(
    r"--(use_(gpu|nnapi|hexagon)(=true|=1)?|(external_delegate_path|stable_delegate_\w+)=.+)"
)
_APPLIED = re.compile(r"pplied (\S+) delegate, and the model graph will be (?:complete|partial)ly")
_IDLE = re.compile(r"Though (\S+) delegate is (?:explicitly )?applied")


@dataclass(frozen=True)
class Benchmark:
    init_seconds: float
    first_seconds: float
    mean_seconds: float
    peak_bytes: int | None


def parse(output: str) -> Benchmark:
    if not (timings := _TIMINGS.search(output)):
        last = " ".join(output.strip().splitlines()[-3:])
        raise StageError(f"benchmark_model printed no timings. It ended with: {last}")
    init, first, _, mean = (float(micros) / 1e6 for micros in timings.groups())
    memory = _MEMORY.search(output)
    return Benchmark(
        init, first, max(mean, 1e-6), int(float(memory[2]) * 2**20) if memory else None
    )


def check_delegates(output: str, flags: Sequence[str]) -> None:
    """The tool times the CPU, and succeeds, when a delegate is missing or takes no op."""
    applied, idle = set(_APPLIED.findall(output)), set(_IDLE.findall(output))
    asked = [flag for flag in flags if _ASKS_FOR_DELEGATE.fullmatch(flag)]
    if idle := idle - ({"XNNPACK"} if applied else set()):
        found = f"the {' and '.join(sorted(idle))} delegate took no op of the model"
    elif len(applied - {"XNNPACK"}) < len(asked):
        found = f"benchmark_model did not apply a delegate for {' and '.join(asked)}"
    else:
        return
    raise InputError(
        f"{found}, so its timings are not that delegate's. Change gate.runtime.android.flags"
    )


class AndroidRunner(LiteRtRunner):
    @cached_property
    def _device(self) -> Android:
        return Android.model_validate(self.settings.options["android"])

    @property
    def runtime(self) -> str:
        release = self._shell("getprop", "ro.build.version.release").strip()
        return f"benchmark_model on {self._shell('getprop', 'ro.product.model').strip()} {release}"

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        return [self._benchmark(inputs, calls).mean_seconds]

    def cold_start(self, load_seconds: float, inputs: Sequence[Array]) -> Loaded:
        found = self._benchmark(inputs, 1)
        return Loaded(
            runtime=self.runtime,
            seconds=found.init_seconds + found.first_seconds,
            call_seconds=found.first_seconds,
            peak_bytes=found.peak_bytes,
        )

    def execution(self) -> Execution:
        """What this machine's delegate takes says little about the device's."""
        return Execution(ops=super().execution().ops)

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        return []

    def _benchmark(self, inputs: Sequence[Array], calls: int) -> Benchmark:
        binary, graph = self._pushed
        flags = {
            "graph": graph,
            "num_threads": self.settings.threads,
            "num_runs": max(calls, 3),
            "min_secs": 0,
            "warmup_runs": 2,
            "warmup_min_secs": 0,
        }
        if not self._delegate:
            flags["use_xnnpack"] = "false"
        details = self._interpreter.get_input_details()
        if any(-1 in tensor["shape_signature"] for tensor in details):
            flags["input_layer"] = ",".join(tensor["name"] for tensor in details)
            flags["input_layer_shape"] = ":".join(",".join(map(str, x.shape)) for x in inputs)
        ours = (f"--{name}={value}" for name, value in flags.items())
        output = self._shell(binary, *ours, *self._device.flags)
        found = parse(output)
        check_delegates(output, self._device.flags)
        return found

    @cached_property
    def _pushed(self) -> tuple[str, str]:
        if not shutil.which("adb"):
            raise InputError("gate.runtime.android needs adb on the PATH. Install platform-tools")
        try:
            self._adb("get-state")
        except StageError as error:
            raise InputError(f"gate.runtime.android: no device is ready. {error}") from None
        self._shell("mkdir", "-p", FOLDER)
        binary = self._push(self._device.benchmark_model)
        self._shell("chmod", "755", binary)
        return binary, self._push(self.path)

    def _push(self, path: Path) -> str:
        """Named by content, so that the two models of a gate cannot overwrite each other."""
        remote = f"{FOLDER}/{zlib.crc32(path.read_bytes()):08x}-{path.stat().st_size}"
        self._adb("push", "--sync", str(path), remote)
        return remote

    def _shell(self, *words: str) -> str:
        return self._adb("shell", shlex.join(words))  # adb hands one line to the device's shell.

    def _adb(self, *words: str) -> str:
        serial = self._device.serial
        done = subprocess.run(
            ["adb", *(("-s", serial) if serial else ()), *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            last = " ".join(done.stdout.strip().splitlines()[-3:])
            raise StageError(f"adb {words[0]} failed: {last}")
        return done.stdout
