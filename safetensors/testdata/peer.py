"""The official safetensors package's side of peer_test.go. Each command prints its result as JSON."""

import json
import pathlib
import sys

import safetensors


def summarise(tensors, metadata):
    import torch

    described = {}
    for name, t in tensors.items():
        dtype, shape = str(t.dtype).removeprefix("torch."), list(t.shape)
        if dtype.endswith("_x2"):  # PyTorch counts pairs of 4-bit elements
            dtype, shape[-1] = dtype.removesuffix("_x2"), 2 * shape[-1]
        data = bytes(t.reshape(-1).view(torch.uint8).tolist())
        described[name] = f"{dtype} [{' '.join(map(str, shape))}] {data.hex()}"
    return {"Tensors": described, "Metadata": metadata}


def read(folder):
    index = folder / "model.safetensors.index.json"
    if index.exists():
        homes = json.loads(index.read_text(encoding="utf-8"))["weight_map"]
    else:
        with safetensors.safe_open(folder / "model.safetensors", "pt") as f:
            homes = dict.fromkeys(f.keys(), "model.safetensors")
    tensors = {}
    for name, file in homes.items():
        with safetensors.safe_open(folder / file, "pt") as f:
            tensors[name], metadata = f.get_tensor(name), f.metadata()
    return summarise(tensors, metadata)


def write(folder):
    import torch
    from safetensors.torch import save_file

    names = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64
        float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2""".split()
    torch.manual_seed(1)
    tensors = {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), 'odd "名前"\n': torch.arange(3)}
    for name in names:
        tensors[name] = torch.randint(2 if name == "bool" else 256, (3, 16), dtype=torch.uint8).view(getattr(torch, name))
    metadata, homes = {"format": "pt"}, {}
    for k in range(2):
        file, shard = f"model-0000{k + 1}-of-00002.safetensors", dict(list(tensors.items())[k::2])
        save_file(shard, folder / file, metadata)
        homes |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return summarise(tensors, metadata)


def judge(folder, count):
    """For each numbered file, its tensors' names, or None if it is refused."""

    def names(path):
        try:
            return sorted(name for name, _ in safetensors.deserialize(path.read_bytes()))
        except safetensors.SafetensorError:
            return None

    return [names(folder / str(k)) for k in range(int(count))]


command = {"read": read, "write": write, "judge": judge}[sys.argv[1]]
json.dump(command(pathlib.Path(sys.argv[2]), *sys.argv[3:]), sys.stdout)
