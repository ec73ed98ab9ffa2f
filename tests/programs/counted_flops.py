"""Profiles one pass of each layer into a directory, and prints the FLOPs that PyTorch counts for it."""

import json
import sys

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

LAYERS = {
    "linear": (nn.Linear(24, 40, bias=False), (7, 24)),
    "strided": (nn.Conv2d(4, 6, (3, 5), stride=(2, 1), padding=1), (2, 4, 17, 13)),
    "dilated": (nn.Conv1d(4, 6, 3, dilation=3, padding=2), (2, 4, 31)),
    "volume": (nn.Conv3d(2, 3, 2, stride=2), (1, 2, 5, 6, 7)),
    "transposed": (nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1), (2, 4, 5, 7)),
}

counts = {}
for name, (layer, shape) in LAYERS.items():
    for needs_gradient in False, True:
        title = f"{name}-{needs_gradient}"
        cells = torch.ones(shape, requires_grad=needs_gradient)
        with FlopCounterMode(display=False) as counter:
            layer(cells).sum().backward()
        counts[title] = counter.get_total_flops()
        with torch.profiler.profile(record_shapes=True) as profiler:
            layer(cells).sum().backward()
        profiler.export_chrome_trace(f"{sys.argv[1]}/{title}.json")
print(json.dumps(counts))
