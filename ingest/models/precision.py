"""Keeping float32 arithmetic in float32.

By default cuDNN rounds the inputs of recurrent layers and convolutions to TF32, which has 10 bits
of mantissa. A caller may have allowed that, or bfloat16, for matrix products too.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

# The settings belong to the process, so the last thread to finish restores them.
_lock = threading.Lock()
_restore = ExitStack()
_users = 0


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off TF32, bfloat16 products and autocast in the block, then restore the settings."""
    global _users
    with ExitStack() as stack:
        with _lock:
            _users += 1
            stack.callback(_leave)
            if _users == 1:
                _switch_off_rounding()
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def _leave() -> None:
    global _users
    with _lock:
        _users -= 1
        if not _users:
            _restore.close()


def _switch_off_rounding() -> None:
    """Change each setting through the interface that the caller has set it with.

    torch 2.9 added `fp32_precision` beside the older settings, which raise RuntimeError when they
    are read while the two disagree. Models read them too, as in `cudnn.flags()`.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    groups, operations = [], []
    if hasattr(backends, "fp32_precision"):
        groups = [backends, cudnn]
        operations = [backends.cuda.matmul, cudnn.conv, cudnn.rnn]
        operations += [mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    with suppress(RuntimeError):
        if all(group.fp32_precision == "none" for group in groups) and cudnn.allow_tf32:
            _set(cudnn, "allow_tf32", False)
    with suppress(RuntimeError):
        if (matmul := torch.get_float32_matmul_precision()) != "highest":
            if operations:  # restoring the older setting overwrites this one
                _set(mkldnn.matmul, "fp32_precision", "ieee")
            _restore.callback(torch.set_float32_matmul_precision, matmul)
            torch.set_float32_matmul_precision("highest")
    # Groups come first, so that an operation that inherits its setting goes on inheriting it.
    for setting in (*groups, *operations):
        if setting.fp32_precision not in ("none", "ieee"):
            _set(setting, "fp32_precision", "ieee")


def _set(owner: Any, name: str, value: object) -> None:
    before = getattr(owner, name)
    setattr(owner, name, value)
    _restore.callback(setattr, owner, name, before)
