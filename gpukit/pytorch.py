"""PyTorch's side of the comparison. The compare program starts it, and does the timing.

Each line of standard input is an order in JSON, and is answered with a line once the work is done.
Every way writes into a dense tensor that is on the device already, and waits for it.
"""

import functools
import json
import sys


def reply(**fields):
    print(json.dumps(fields), flush=True)


try:
    import torch
except ImportError as error:
    reply(missing=str(error))
    sys.exit()

DEVICE = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
ON_GPU = DEVICE.type == "cuda"


def pinned(tensor):
    return tensor.pin_memory() if ON_GPU else tensor.clone()


def matrix(values, transposed):
    src = values.t() if transposed else values
    dst = torch.empty(src.shape, device=DEVICE)
    staging = pinned(torch.empty(src.shape))
    return [dst], [src], {
        "copy_": lambda: dst.copy_(src, non_blocking=True),
        "via pinned": lambda: dst.copy_(staging.copy_(src), non_blocking=True),
        # to() keeps the strides, so the bytes go as they lie and a kernel reorders them.
        "on the GPU": lambda: dst.copy_(src.to(DEVICE, non_blocking=True)),
    }


def request(values):
    srcs = [pinned(row) for row in values]
    dsts = [torch.empty(row.shape, device=DEVICE) for row in values]
    pairs = list(zip(dsts, srcs))

    def one_by_one():
        for dst, src in pairs:
            dst.copy_(src, non_blocking=True)

    return dsts, srcs, {
        "copy_": one_by_one,
        "_foreach_copy_": lambda: torch._foreach_copy_(dsts, srcs, non_blocking=True),
    }


@functools.lru_cache(maxsize=4)
def prepare(transfer, way, shape, wait):
    """Returns the work of one transfer, once it has been seen to deliver the right values."""
    values = torch.rand(shape)
    dsts, srcs, ways = request(values) if transfer == "request" else matrix(values, transfer == "transposed")
    for dst in dsts:
        dst.fill_(-1)
    ways[way]()
    wait()
    if not all(torch.equal(dst.cpu(), src) for dst, src in zip(dsts, srcs)):
        sys.exit(f"pytorch.py: {transfer}, {way}: wrong values on the device")
    return ways[way]


def main():
    if ON_GPU and not torch.cuda.is_available():
        reply(missing=f"PyTorch {torch.__version__} cannot use CUDA")
        return
    wait = torch.cuda.current_stream().synchronize if ON_GPU else lambda: None
    where = torch.cuda.get_device_name() if ON_GPU else "the CPU, so its figures and their ratios mean nothing"
    reply(banner=f"{torch.__version__} with {torch.get_num_threads()} threads, on {where}")
    with torch.inference_mode():
        for line in sys.stdin:
            order = json.loads(line)
            work = prepare(order["transfer"], order["way"], tuple(order["shape"]), wait)
            for _ in range(order["times"]):
                work()
                wait()
            reply()


main()
