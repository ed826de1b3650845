"""Toolchains and plans on machines other than this one."""

import pytest

import gatecast
from gatecast.system.platforms import Platform
from gatecast.workers.ssh import fetching
from gatecast.workers.toolchains import Toolchain
from gatecast_stages.errors import InputError

ARM = Platform("Linux", "aarch64", "2.36")


@pytest.fixture
def on_arm(monkeypatch):
    monkeypatch.setattr(Platform, "here", lambda: ARM)


@pytest.mark.parametrize(
    ("platform", "wheels"),
    [
        (ARM, "aarch64-manylinux_2_36"),
        (Platform("Linux", "aarch64", "2.30"), "aarch64-manylinux_2_28"),
        (Platform("Linux", "x86_64", "2.43"), "x86_64-manylinux_2_40"),
        (Platform("Linux", "x86_64"), "x86_64-unknown-linux-musl"),
        (Platform("Darwin", "arm64", "15.1"), "aarch64-apple-darwin"),
    ],
)
def test_a_machine_gets_the_newest_wheels_that_it_can_load(platform, wheels):
    assert platform.wheels == wheels


def test_on_arm_pytorch_reaches_litert_through_onnx(project, on_arm):
    plan = gatecast.load(project.write("model.yaml", "model: timm:x\ntargets: [litert]"))
    route = [step.stage.via for step in plan.chains[0].steps if step.stage.converts]
    assert route == ["torchscript", "onnx-tf", "tflite-converter"]


@pytest.mark.parametrize("target", ["litert: {via: litert-torch}", "litert-int8: {via: pt2e}"])
def test_on_arm_what_needs_litert_torch_is_refused(project, on_arm, target):
    project.samples("x.npy", 2, 3, 8, 8)
    config = f"model: timm:x\ndata: {{calibration: x.npy}}\ntargets:\n- {target}"
    with pytest.raises(InputError, match=r"yaml:4: .*needs litert-torch.*Linux aarch64"):
        gatecast.load(project.write("model.yaml", config))


def test_pytorch_s_cpu_build_is_a_toolchain_of_its_own_without_cuda(monkeypatch, tmp_path):
    usual, others = Toolchain("torch").folder, [Toolchain(n).folder for n in ("cuda", "runtimes")]
    monkeypatch.setenv("GATECAST_TORCH", "cpu")
    assert [Toolchain(name).folder for name in ("cuda", "runtimes")] == others
    assert Toolchain("torch").folder != usual
    commands = []
    monkeypatch.setattr(fetching, "run_installer", lambda _, words: commands.append(words))
    fetching.fetch_packages(Toolchain("torch"), None, ARM, "3.11", tmp_path)
    assert "--torch-backend cpu" in " ".join(commands[0])
    left_out = set((tmp_path / "left-out.txt").read_text().split())
    assert {"nvidia-cublas", "triton", "litert-torch"} <= left_out and "torch" not in left_out
    monkeypatch.setenv("GATECAST_TORCH", "gpu")
    with pytest.raises(InputError, match="Set it to cpu"):
        Toolchain("torch").left_out(ARM)


@pytest.mark.long
def test_wheels_for_an_arm_board_are_unpacked_here(tmp_path):
    folder = fetching.fetch_packages(Toolchain("runtimes"), ["onnxruntime"], ARM, "3.12", tmp_path)
    assert list(folder.glob("numpy/**/*.cpython-312-aarch64-linux-gnu.so"))
    assert (folder / "onnxruntime").is_dir() and not (folder / "scipy").exists()
