"""Export a small residual network, with a dynamic batch, to `classifier.pt2`."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)

    def forward(self, x):
        return x + torch.relu(self.norm(self.conv(x)))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, stride=2)
        self.blocks = nn.Sequential(Block(8), Block(8), Block(8))
        self.head = nn.Linear(8, 4)

    def forward(self, images):
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


torch.manual_seed(0)
model = Classifier().eval()
program = torch.export.export(model, (torch.zeros(2, 3, 16, 16),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
torch.export.save(program, "classifier.pt2")
print(*(f"{score:.3f}" for score in model(torch.ones(1, 3, 16, 16))[0]))
