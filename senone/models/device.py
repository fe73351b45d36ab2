"""The device to compute on, and the precision that suits it."""

import ctypes
import logging
import socket
from functools import cache
from importlib import import_module

import torch

from senone.errors import SenoneError
from senone.models.builds import needed_build

log = logging.getLogger(__name__)
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def take_cores(threads: int | None) -> None:
    """Readies this process for long work in torch. None leaves the number of threads to it."""
    if threads:
        torch.set_num_threads(threads)
    # glibc would hand every large tensor back to the kernel, and fault its pages in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)):
            mallopt(option, value)


def choose_device(gpu: bool) -> torch.device:
    """Runs kernels on a GPU, as torch also lists cards for which its build has none."""
    if not gpu:
        return torch.device("cpu")
    device = torch.device("cuda", 0)
    try:
        ones = torch.ones(8, 8, device=device)
        float((ones @ ones).sum())
    except (RuntimeError, AssertionError) as error:
        build, own = needed_build(), f"cu{torch.version.cuda}".replace(".", "")
        cure = "Check the GPU request (cluster.gpu_request), the card and its driver"
        if build and build != own:
            cure = f"This card and driver take the {build} build: 'make install CUDA={build}'"
        raise SenoneError(
            f"A worker on {socket.gethostname()} was promised a GPU, and torch {torch.__version__} "
            f"cannot run on one ({str(error).strip().partition(chr(10))[0]}). "
            f"{cure}; or use cluster.gpus=0 for the CPU."
        ) from error
    return device


def product_dtype(precision: str, device: torch.device) -> torch.dtype:
    """bfloat16 where it has instructions. Emulated, it is 6 to 200 times slower than float32."""
    if precision not in ("auto", "float8"):  # float8 is for the widest products alone
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if native else torch.float32


@cache
def has_triton(device: torch.device) -> bool:
    """Whether it can build for this device, which takes a C compiler and Python's headers."""
    if device.type != "cuda":
        return False
    try:
        import_module("triton.runtime").driver.active.get_current_target()
        if torch.cuda.get_device_capability(device) < (7, 0):
            raise RuntimeError("the card is too old for it")
    except Exception as error:  # a compiler's, of any kind
        log.warning("The GPU is slower without Triton, which does not work here: %s", error)
        return False
    return True


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name", "CPU"))


def products_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    # Its cache of cast weights would go stale within a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, dtype != torch.float32, cache_enabled=False)


def narrow_matrices(module: torch.nn.Module, dtype: torch.dtype) -> None:
    """Gives the linear layers copies of their matrices in `dtype`, which autocast need not cast."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear) and isinstance(layer.weight, torch.nn.Parameter):
            layer.weight.data = layer.weight.data.to(dtype)
