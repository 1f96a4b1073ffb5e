"""CUDA tensors to and from PyTorch. The GPU kit runs this.

With TORCH_DEVICE=cpu, PyTorch stays on the CPU and pinned memory takes the place of device memory. That tries the script out,
and shows nothing about a GPU.
"""

import contextlib
import os
import sys
import unittest

try:
    import torch
except ImportError as missing:
    print("not run:", missing)
    sys.exit()

from bridge import Tensor, checked, go

DEVICE = torch.device(os.environ.get("TORCH_DEVICE", "cuda"))
ON_GPU = DEVICE.type == "cuda"
MEMORY = "device" if ON_GPU else "pinned"
PATTERN = (torch.arange(12).reshape(3, 4) % 5).float()
DTYPES = "bool uint8 int32 int64 float16 bfloat16 float32 float64".split()


@contextlib.contextmanager
def late():
    """Queues PyTorch's kernels on a side stream, behind one that takes about a tenth of a second."""
    if not ON_GPU:
        yield
        return
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        yield


def finish():
    if ON_GPU:
        torch.cuda.synchronize()


def take(array, **request):
    """Imports an array, after the kernels queued on PyTorch's current stream."""
    return Tensor.take(array, stream=checked(go.stream()) if ON_GPU else None, **request)


def values(array):
    return array.double().flatten().tolist()


class ToPyTorch(unittest.TestCase):
    def test_dtypes_share_memory(self):
        for name in DTYPES:
            with self.subTest(dtype=name):
                tensor = Tensor.create(name, memory=MEMORY, offset=1, dims=(3, 2), strides=(4, 2))
                array = torch.from_dlpack(tensor)
                self.assertEqual((array.device.type, array.dtype), (DEVICE.type, getattr(torch, name)))
                self.assertEqual(array.data_ptr(), tensor.describe()["Address"])
                self.assertEqual(values(array), values(PATTERN[:, 1::2].to(array.dtype)))
                tensor.free()

    def test_a_download_follows_kernels_queued_before_the_deleter(self):
        tensor = Tensor.create(memory=MEMORY)
        with late():
            torch.from_dlpack(tensor).mul_(2)
        self.assertEqual(tensor.describe()["Values"], values(2 * PATTERN))
        tensor.free()

    def test_memory_is_not_reused_under_queued_kernels(self):
        for memory in MEMORY, "pinned":
            tensor, copy = Tensor.create(memory=memory), torch.empty(3, 4, device=DEVICE)
            with late():
                copy.copy_(torch.from_dlpack(tensor), non_blocking=True)
            tensor.free()
            others = [Tensor.create(memory=memory) for _ in range(8)]
            for other in others:
                other.fill(-1)
            finish()
            self.assertEqual(values(copy), values(PATTERN))
            for other in others:
                other.free()


class FromPyTorch(unittest.TestCase):
    def test_dtypes_share_memory(self):
        for name in DTYPES:
            with self.subTest(dtype=name):
                array = PATTERN.to(DEVICE, getattr(torch, name))[1:, ::2].T
                tensor = take(array)
                got = tensor.describe()
                self.assertEqual((got["DType"], got["Address"], got["Values"]), (name, array.data_ptr(), values(array)))
                tensor.free()

    def test_the_versioned_form(self):
        array = PATTERN.to(DEVICE)
        try:
            tensor = take(array, max_version=(1, 3))
        except TypeError:
            self.skipTest("this PyTorch has only the unversioned form")
        self.assertEqual(tensor.describe()["Values"], values(PATTERN))
        tensor.free()

    def test_a_download_follows_the_producers_kernels(self):
        array = PATTERN.to(DEVICE, copy=True)
        with late():
            tensor = take(array.add_(1))
        self.assertEqual(tensor.describe()["Values"], values(PATTERN + 1))
        tensor.fill(7)
        tensor.free()
        self.assertEqual(values(array), [7] * 12)

    def test_our_own_memory_comes_back(self):
        tensor = Tensor.create(memory=MEMORY)
        row = take(torch.from_dlpack(tensor)[1])
        row.fill(7)
        row.free()
        self.assertEqual(tensor.describe()["Values"][3:9], [3, 7, 7, 7, 7, 3])
        tensor.free()


if __name__ == "__main__":
    if ON_GPU and not torch.cuda.is_available():
        print(f"not run: PyTorch {torch.__version__} sees no GPU")
        sys.exit()
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if ON_GPU else 'the CPU, so this says nothing of CUDA'}")
    unittest.main()
