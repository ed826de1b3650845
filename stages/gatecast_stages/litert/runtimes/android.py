"""An Android device, through adb and LiteRT's `benchmark_model`.

The tool gives no outputs, so those come from the interpreter on this machine.
"""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from gatecast_stages.errors import InputError
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.litert.runtimes import Android
from gatecast_stages.litert.runtimes.adb import FOLDER, Adb
from gatecast_stages.litert.runtimes.benchmark_output import (
    Benchmark,
    check_delegates,
    ignored_flags,
    parse,
)
from gatecast_stages.messages.measurements import Execution, Layer, Loaded, RuntimeSettings
from gatecast_stages.runner import Array

_FILES = "input_layer_value_files"
_OTHER_TOOL = "the benchmark_model that is built from tflite/tools/benchmark"


class AndroidRunner(LiteRtRunner):
    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        self._device = Android.model_validate(settings.options["android"])
        self._adb = Adb(self._device.serial)
        self._sent: dict[bytes, str] = {}
        self._ports = self._interpreter.get_input_details()
        """With the sizes that the file gives, before any call here has changed them."""

    @property
    def runtime(self) -> str:
        model, release = map(self._adb.setting, ("ro.product.model", "ro.build.version.release"))
        return f"benchmark_model on {model} {release}"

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
        binary = self._binary
        flags = {
            "graph": self._graph,
            "num_threads": self.settings.threads,
            "num_runs": max(calls, 3),
            "min_secs": 0,
            "warmup_runs": 2,
            "warmup_min_secs": 0,
            **({} if self._delegate else {"use_xnnpack": "false"}),
            **self._input_flags(inputs),
        }
        ours = (f"--{name}={value}" for name, value in flags.items())
        output = self._adb.shell(binary, *ours, *self._device.flags)
        if ignored := ", ".join(f"--{name}" for name in sorted(ignored_flags(output))):
            raise InputError(
                f"this benchmark_model does not know {ignored}, and timed the model without. "
                f"Change gate.runtime, or use {_OTHER_TOOL}"
            )
        found = parse(output)
        check_delegates(output, self._device.flags)
        return found

    def _input_flags(self, inputs: Sequence[Array]) -> dict[str, str]:
        """Hands the tool the sample. Where it cannot take one, it must be able to do without."""
        if not (self._takes_files and all(array.ndim for array in inputs)):
            self._check_random_inputs_will_do(inputs)
            return {}
        # The tool goes by position. Real names hold the colons and commas that it splits at.
        names = [f"input{place}" for place in range(len(inputs))]
        files = (f"{name}:{self._send(x)}" for name, x in zip(names, inputs, strict=True))
        return {
            "input_layer": ",".join(names),
            "input_layer_shape": ":".join(",".join(map(str, x.shape)) for x in inputs),
            _FILES: ",".join(files),
        }

    def _check_random_inputs_will_do(self, inputs: Sequence[Array]) -> None:
        why = "this benchmark_model takes no samples"
        remedy = f"Use {_OTHER_TOOL}"
        if self._takes_files:
            why, remedy = "benchmark_model takes no sample with a scalar", "Give the scalar an axis"
        for port, array in zip(self._ports, inputs, strict=True):
            if array.dtype.kind in "iu" and array.itemsize > 1 and not port["quantization"][0]:
                raise InputError(
                    f'{why}, and would fill "{port["name"]}" with random integers up to 99. '
                    + remedy
                )
            if array.shape != (own := tuple(port["shape"].tolist())):
                raise InputError(
                    f'{why}, and would time "{port["name"]}" at {list(own)} in place of '
                    f"{list(array.shape)}. {remedy}, or set that size under gate.dims"
                )

    def _send(self, array: Array) -> str:
        content = array.tobytes()
        if content not in self._sent:
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(content)
                self._sent[content] = self._adb.push(Path(file.name))
        return self._sent[content]

    @cached_property
    def _binary(self) -> str:
        self._adb.fingerprint()
        self._adb.shell("mkdir", "-p", FOLDER)
        self._adb.shell("chmod", "755", binary := self._adb.push(self._device.benchmark_model))
        return binary

    @cached_property
    def _takes_files(self) -> bool:
        """Asks the tool, which names the flags that it does not know before it misses a model."""
        return not ignored_flags(self._adb.shell(self._binary, f"--{_FILES}=", check=False))

    @cached_property
    def _graph(self) -> str:
        return self._adb.push(self.path)
