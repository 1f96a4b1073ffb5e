"""Prints Markdown tables of host copies and conversions beside NumPy and PyTorch. Its argument is the built library."""

import ctypes as c
import mmap
import statistics
import sys
import timeit

import numpy
import torch

ROUNDS, TURN_BYTES = 9, 32 << 20
f32, f16, bf16, f8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn

go = c.CDLL(sys.argv[1])
go.timeCopies.restype, go.timeCopies.argtypes = c.c_double, [c.c_void_p, c.c_void_p, c.c_int]
c.pythonapi.PyCapsule_GetPointer.restype = c.c_void_p
c.pythonapi.PyCapsule_GetPointer.argtypes = c.pythonapi.PyCapsule_SetName.argtypes = [c.py_object, c.c_char_p]
USED = b"used_dltensor_versioned"  # a capsule keeps the pointer


def hand_over(tensor):
    capsule = tensor.__dlpack__(max_version=(1, 1))
    managed = c.pythonapi.PyCapsule_GetPointer(capsule, b"dltensor_versioned")
    c.pythonapi.PyCapsule_SetName(capsule, USED)
    return managed


def empty(dtype, *dims):
    """A tensor in huge pages, as an arena's would be."""
    pages = mmap.mmap(-1, torch.Size(dims).numel() * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=dtype).view(dims)


def noise(dtype, *dims):
    return empty(dtype, *dims).copy_(torch.rand(dims) * 200)


def row(name, src, dtype=None):
    """Prints each library's GB/s written, and returns ours over the faster peer's."""
    dst = empty(dtype or src.dtype, *src.shape)
    times = max(1, TURN_BYTES // dst.nbytes)
    turns = [
        lambda: go.timeCopies(hand_over(dst), hand_over(src), times),
        lambda: timeit.timeit(lambda: dst.copy_(src), number=times),
    ]
    if dst.dtype not in (bf16, f8):  # which NumPy lacks
        to, of = dst.numpy(), src.numpy()
        turns.append(lambda: timeit.timeit(lambda: numpy.copyto(to, of, casting="unsafe"), number=times))
    if turns[0]() < 0 or not torch.equal(dst.view(torch.uint8), src.to(dst.dtype).contiguous().view(torch.uint8)):
        sys.exit(f"{name}: tensormem's result differs from PyTorch's")
    rounds = [[turn() for turn in turns] for _ in range(ROUNDS)]
    ours, *peers = (times * dst.nbytes / statistics.median(seconds) / 1e9 for seconds in zip(*rounds))
    cells = [f"{rate:.1f}" for rate in (ours, *peers)] + [""] * (2 - len(peers))
    print(f"| {name} | {' | '.join(cells)} | {ours / max(peers):.2f} |", flush=True)
    return ours / max(peers)


def table(title, cases):
    print(f"\n| {title}, GB/s written | tensormem | PyTorch | NumPy | Over the faster peer |\n|---|--:|--:|--:|--:|")
    print(f"| **Geometric mean** | | | | **{statistics.geometric_mean(row(*case) for case in cases):.2f}** |")


def copies():
    for n in 1024, 4096:
        yield f"transpose {n} x {n}, f32", noise(f32, n, n).T
    for channels, side in (3, 224), (64, 56):
        yield f"32 x {channels} x {side} x {side} to channels last, f32", noise(f32, 32, channels, side, side).movedim(1, 3)
    yield "1080 x 1920 x 3 to planes, u8", noise(torch.uint8, 1080, 1920, 3).movedim(2, 0)
    yield "100 of 1000 columns, 4096 rows, i64", noise(torch.int64, 4096, 1000).narrow(1, 0, 100)
    yield "every other of 16 Mi, f32", noise(f32, 16 << 20)[::2]
    yield "8 x 512 x 16 x 64 to heads first, f16", noise(f16, 8, 512, 16, 64).transpose(1, 2)


def conversions():
    for count, label in (64 << 10, "64 Ki"), (16 << 20, "16 Mi"):
        for name, of, to in ("f32 to f16", f32, f16), ("f16 to f32", f16, f32), ("f32 to bf16", f32, bf16), ("f32 to fp8 e4m3", f32, f8):
            yield f"{name}, {label}", noise(of, count), to


torch.set_num_threads(1)
print(f"PyTorch {torch.__version__}, NumPy {numpy.__version__}, one thread each. Medians of {ROUNDS} interleaved turns.")
table("Copy to dense", copies())
table("Conversion", conversions())
