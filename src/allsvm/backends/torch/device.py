"""Which device torch works on, and its products kept in full precision."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def device_of(backend: str) -> torch.device:
    """The device that "torch" or "torch:DEVICE" names."""
    name = backend.partition(":")[2] or ("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        raise ValueError(
            f'backend="{backend}" names a device that torch does not find: it sees {count} CUDA '
            'devices. Use "torch" for the best device that there is, or "cpu".'
        )
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


class _FullPrecision:
    """Turns TF32 and bfloat16 products off while any thread holds it.

    torch has an older switch for the process and a newer one for each library. Code that reads
    the older one raises an error unless they agree, so all of them are turned together.
    """

    def __init__(self) -> None:
        self.libraries = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
        self.lock, self.holders = threading.Lock(), 0
        self.before: tuple[str, list[str]] | None = None

    def __enter__(self) -> None:
        with self.lock:
            self.holders += 1
            newer = [library.fp32_precision for library in self.libraries]
            if set(newer) <= {"none", "ieee"}:
                return
            for library in self.libraries:  # Only then can the older switch always be read.
                library.fp32_precision = "ieee"
            self.before = torch.get_float32_matmul_precision(), newer
            torch.set_float32_matmul_precision("highest")

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders or self.before is None:
                return
            (older, newer), self.before = self.before, None
            torch.set_float32_matmul_precision(older)
            for library, precision in zip(self.libraries, newer, strict=True):
                library.fp32_precision = "none"  # It may have been inherited.
                if library.fp32_precision != precision:
                    library.fp32_precision = precision


_full_precision = _FullPrecision()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    with _full_precision, torch.autocast(device.type, enabled=False):
        yield
