"""What a back end does, and which one to use."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from sedstream.errors import SedstreamError
from sedstream.modelfile import Model

log = logging.getLogger(__name__)

Device = Literal["auto", "cpu", "cuda", "eager"]
Slots = NDArray[np.intp]
Floats = NDArray[np.float32]

_NVIDIA_DRIVERS = ("/proc/driver/nvidia", "/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1", "/dev/nvmap")


class Backend(Protocol):
    def step(self, slots: Slots, audio: Floats) -> Floats:
        """Map (streams, steps, step) samples to (streams, frames, classes). No slot may appear twice."""

    def features(self) -> Floats:
        """The (streams, mel frames, bands) of the last step."""

    def reset(self, slot: int) -> None:
        """Give a slot a fresh state."""


def resolve_device(device: Device) -> Device:
    """Settle `auto`, without importing torch on a machine that has no NVIDIA driver."""
    if device not in ("auto", "cuda"):
        return device
    windows = Path(os.environ.get("SYSTEMROOT", "/")) / "System32" / "nvcuda.dll"
    if not any(Path(path).exists() for path in (*_NVIDIA_DRIVERS, windows)):
        obstacle = "this machine has no NVIDIA driver"
    elif not find_spec("torch"):
        obstacle = "torch is not installed; install sedstream's `gpu` extra"
    else:
        import torch

        if torch.cuda.is_available():
            return "cuda"
        obstacle = "torch finds no usable GPU"
    if device == "cuda":
        raise SedstreamError(f"cannot use CUDA: {obstacle}")
    log.debug("not using CUDA: %s", obstacle)
    return "cpu"


def open_backend(model: Model, device: Device, slots: int) -> Backend:
    match resolve_device(device):
        case "cpu":
            from sedstream.engine.onnx import OnnxBackend

            return OnnxBackend(model, slots)
        case "cuda":
            from sedstream.engine.cuda import CudaBackend

            return CudaBackend(model, slots)
        case "eager":
            from sedstream.engine.eager import EagerBackend

            return EagerBackend(model, slots)
    raise SedstreamError(f"no device {device!r}: choose auto, cpu or cuda")
