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
go.timeCopies.restype, go.timeCopies.argtypes = c.c_double, [c.c_void_p, c.c_void_p, c.c_int, c.c_void_p, c.c_void_p, c.c_int]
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
    dst = empty(dtype or src.dtype, *src.shape)
    times = max(1, TURN_BYTES // dst.nbytes)
    turns = [
        lambda: go.timeCopies(hand_over(dst), hand_over(src), times, None, None, 0),
        lambda: timeit.timeit(lambda: dst.copy_(src), number=times),
    ]
    if dst.dtype not in (bf16, f8):  # which NumPy lacks
        to, of = dst.numpy(), src.numpy()
        turns.append(lambda: timeit.timeit(lambda: numpy.copyto(to, of, casting="unsafe"), number=times))
    if turns[0]() < 0 or not torch.equal(dst.view(torch.uint8), src.to(dst.dtype).contiguous().view(torch.uint8)):
        sys.exit(f"{name}: tensormem's result differs from PyTorch's")
    return compare(name, times * dst.nbytes, turns[0], turns[1:2], turns[2:])


def compare(name, size, ours, *peers):
    """Prints the GB/s written by us and by the fastest way of each peer, and returns ours over the faster peer's."""
    libraries = [[ours], *filter(None, peers)]
    rounds = [[[turn() for turn in ways] for ways in libraries] for _ in range(ROUNDS)]
    ours, *peers = (size / min(map(statistics.median, zip(*library))) / 1e9 for library in zip(*rounds))
    cells = [f"{rate:.1f}" for rate in (ours, *peers)] + [""] * (2 - len(peers))
    print(f"| {name} | {' | '.join(cells)} | {ours / max(peers):.2f} |", flush=True)
    return ours / max(peers)


def pixel_row(name, pixels, dtype):
    """Turns uint8 pixels, channels last, into normalised planes. The peers try several ways, into buffers that exist."""
    src = pixels.movedim(3, 1)
    dst, wide = empty(dtype, *src.shape), empty(f32, *src.shape)
    work = dst if dtype == f32 else wide
    deviation = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
    scale, offset = 1 / (255 * deviation), -torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1) / deviation
    to, of, at, by, plus = (tensor.numpy() for tensor in (dst, src, work, scale, offset))
    times = max(1, TURN_BYTES // dst.nbytes)

    def torch_by_image():
        for image, out in zip(src, dst):
            torch.add((out if dtype == f32 else wide[0]).copy_(image).mul_(scale), offset, out=out)

    def numpy_cast_first():
        numpy.copyto(at, of)
        numpy.add(numpy.multiply(at, by, out=at), plus, out=to)

    def numpy_by_plane():
        for n, k in numpy.ndindex(*src.shape[:2]):
            plane = at[n, k] if dtype == f32 else at[0, 0]
            numpy.add(numpy.multiply(of[n, k], by[k, 0, 0], out=plane), plus[k, 0, 0], out=to[n, k])

    torch_ways = [
        lambda: dst.copy_(work.copy_(src).mul_(scale).add_(offset)),
        lambda: torch.addcmul(offset, work.copy_(src), scale, out=dst),
        torch_by_image,
    ]
    numpy_ways = [lambda: numpy.add(numpy.multiply(of, by, out=at), plus, out=to), numpy_cast_first, numpy_by_plane]

    def ours():
        return go.timeCopies(hand_over(dst), hand_over(src), times, scale.data_ptr(), offset.data_ptr(), 3)

    want = (of.astype(numpy.float32) * by + plus).astype(to.dtype)
    if ours() < 0 or not numpy.array_equal(to, want):
        sys.exit(f"{name}: tensormem's result differs from NumPy's")
    for way in torch_ways + numpy_ways:
        dst.zero_()
        way()
        if not numpy.allclose(to, want, atol=0.01):
            sys.exit(f"{name}: a peer's result is wrong")
    timed = ([lambda way=way: timeit.timeit(way, number=times) for way in ways] for ways in (torch_ways, numpy_ways))
    return compare(name, times * dst.nbytes, ours, *timed)


def table(title, cases, row=row):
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


def images():
    for n, height, width in (1, 224, 224), (32, 224, 224), (1, 1080, 1920):
        for label, dtype in ("f32", f32), ("f16", f16):
            yield f"{n} x {height} x {width} x 3 to {label}", noise(torch.uint8, n, height, width, 3), dtype


torch.set_num_threads(1)
print(f"PyTorch {torch.__version__}, NumPy {numpy.__version__}, one thread each. Medians of {ROUNDS} interleaved turns.")
table("Copy to dense", copies())
table("Conversion", conversions())
table("Pixels to normalised planes", images(), pixel_row)
