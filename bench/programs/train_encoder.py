"""Trains one of PyTorch's encoder layers on the CPU, for as many steps as its argument says."""

import importlib
import sys

# By name, since the type checker's Python does not have PyTorch.
torch = importlib.import_module("torch")
torch.manual_seed(0)
torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
batch = torch.randn(8, 32, 64)
for _ in range(int(sys.argv[1])):
    layer.zero_grad()
    layer(batch).square().mean().backward()
    with torch.no_grad():
        for weights in layer.parameters():
            weights -= 0.01 * weights.grad
