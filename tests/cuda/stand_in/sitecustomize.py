"""On a process's PYTHONPATH, this gives it a CUDA provider that computes on the CPU.

While the file that GPU_FAULT names is there, opening or running a session raises its text. As on a GPU, error
700 lasts until the process ends.
"""

import ctypes
import os
from pathlib import Path
from types import SimpleNamespace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
DRIVER = SimpleNamespace(cuInit=lambda _: 0, cuDriverGetVersion=lambda _: 1)
lasting = []


def raise_fault():
    file = Path(os.environ["GPU_FAULT"])
    if lasting or file.exists():
        text = lasting[0] if lasting else file.read_text()
        if "failure 700" in text:
            lasting.append(text)
        raise Fail(f"[ONNXRuntimeError] : 1 : FAIL : {text}")


class Session(onnxruntime.InferenceSession):
    def __init__(self, content, options, providers, **settings):
        self.on_gpu = providers[0][0] == CUDA
        if self.on_gpu:
            raise_fault()
        super().__init__(content, options, [CPU], **settings)

    def get_providers(self):
        return [CUDA, CPU] if self.on_gpu else [CPU]

    def run(self, *arguments):
        if self.on_gpu:
            raise_fault()
        return super().run(*arguments)


class Library(ctypes.CDLL):
    def __new__(cls, name, *_, **__):
        return DRIVER if name == "libcuda.so.1" else super().__new__(cls)


onnxruntime.InferenceSession = Session
onnxruntime.get_available_providers = lambda: [CUDA, CPU]
onnxruntime.preload_dlls = lambda: None
ctypes.CDLL = Library
