"""Writes files with the official packages into a directory, and prints what model.safetensors holds."""

import hashlib
import json
import os
import sys

import torch
from safetensors.torch import save_file

os.chdir(sys.argv[1])
torch.manual_seed(0)
names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()
tensors = {name: torch.randint(100, (3, 5)).to(getattr(torch, name)) for name in names}
tensors["scalar"] = torch.tensor(1.5)
tensors["empty"] = torch.zeros(0, 16)
tensors["several steps"] = torch.randint(256, (4099, 4099), dtype=torch.uint8)
tensors["é\x1b[2J\n"] = torch.ones(2)
save_file(tensors, "model.safetensors", metadata={"format": "pt"})

save_file({"w": torch.ones(4).to(torch.float8_e4m3fn)}, "fp8.safetensors")
torch.save({"w": torch.ones(4)}, "zip.pt")
torch.save({"w": torch.ones(4)}, "legacy.pt", _use_new_zipfile_serialization=False)


def summary(t):
    digest = hashlib.sha256(t.flatten().view(torch.uint8).numpy().tobytes()).hexdigest()
    return f"{str(t.dtype).removeprefix('torch.')} [{','.join(map(str, t.shape))}] {digest}"


print(json.dumps({name: summary(t) for name, t in tensors.items()}))
