"""ResNet, BERT and ViT with random weights, in plain PyTorch. The defaults are ResNet-50, BERT-base and ViT-B/16."""

import torch
from torch import nn
from torch.nn import functional as F


def _norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels)
    for tensor, lowest, highest in (
        (norm.weight, 0.5, 1.5),
        (norm.running_var, 0.5, 1.5),
        (norm.running_mean, -0.2, 0.2),
    ):
        nn.init.uniform_(tensor, lowest, highest)
    return norm


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), _norm(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), _norm(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), _norm(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, 1, bias=False), _norm(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), _norm(4 * width)
        self.downsample = _shortcut(inputs, 4 * width, stride)

    def forward(self, x):
        inner = F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))
        return F.relu(self.bn3(self.conv3(inner)) + self.downsample(x))


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if (inputs, stride) == (outputs, 1):
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), _norm(outputs))


class ResNet(nn.Module):
    """Its parameters have the names that published checkpoints give them."""

    def __init__(self, depths=(3, 4, 6, 3), block=Bottleneck, width: int = 64, classes: int = 1000):
        super().__init__()
        self.conv1, self.bn1, channels = nn.Conv2d(3, width, 7, 2, 3, bias=False), _norm(width), width
        for stage, depth in enumerate(depths):
            blocks = []
            for place in range(depth):
                blocks.append(block(channels, width << stage, 2 if stage and not place else 1))
                channels = (width << stage) * block.expansion
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.stages, self.fc = len(depths), nn.Linear(channels, classes)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        for stage in range(self.stages):
            x = getattr(self, f"layer{stage + 1}")(x)
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int):
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.attention_norm, self.output_norm, self.heads = nn.LayerNorm(width), nn.LayerNorm(width), heads

    def attend(self, x, mask=None):
        q, k, v = (f(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for f in (self.query, self.key, self.value))
        return self.output(F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))


class BertLayer(_Layer):
    def forward(self, x, mask):
        x = self.attention_norm(x + self.attend(x, mask))
        return self.output_norm(x + self.down(F.gelu(self.up(x))))


class VitLayer(_Layer):
    def forward(self, x):
        x = x + self.attend(self.attention_norm(x))
        return x + self.down(F.gelu(self.up(self.output_norm(x))))


class Bert(nn.Module):
    def __init__(self, layers: int = 12, width: int = 768, heads: int = 12, words: int = 30522):
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(words, width), nn.Embedding(512, width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(BertLayer(width, heads) for _ in range(layers))
        self.pooler = nn.Linear(width, width)

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device)))
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :] != 0)
        return x, self.pooler(x[:, 0]).tanh()


class Vit(nn.Module):
    def __init__(self, layers: int = 12, width: int = 768, heads: int = 12, side: int = 224, classes: int = 1000):
        super().__init__()
        self.patches, self.first = nn.Conv2d(3, width, 16, 16), nn.Parameter(torch.randn(1, 1, width))
        self.places = nn.Parameter(torch.randn(1, (side // 16) ** 2 + 1, width))
        self.layers = nn.ModuleList(VitLayer(width, heads) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.first.expand(x.shape[0], -1, -1), x], 1) + self.places
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x)[:, 0])
