"""Copies a checkpoint into tensors that exist, once for each line of input."""

import sys

import torch
from safetensors.torch import load_file

into = {name: torch.zeros_like(w) for name, w in load_file(sys.argv[1]).items()}
for _ in sys.stdin:
    for name, w in load_file(sys.argv[1]).items():
        into[name].copy_(w)
    del w  # it keeps the file mapped, and unmapping is part of the cost on both sides
    print(flush=True)
