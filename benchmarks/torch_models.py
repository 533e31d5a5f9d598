"""The PyTorch definitions behind the workloads that are not downloaded."""

import torch
from torch import nn
from torch.nn import functional


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    )


def convolution(inputs: int, outputs: int, size: int, stride: int, groups: int = 1) -> nn.Module:
    """A convolution and its batch normalisation."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.skip = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.skip(x))


def classifier_head(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def resnet8() -> nn.Module:
    return nn.Sequential(
        convolution(3, 16, 3, 1),
        nn.ReLU(),
        Residual(16, 16, 1),
        Residual(16, 32, 2),
        Residual(32, 64, 2),
        classifier_head(64, 10),
    )


class Block(nn.Module):
    """A pre-norm transformer layer."""

    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(self.norm1(x)).split(width, dim=2)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.project(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.contract(functional.gelu(self.expand(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, layers=4, width=256, heads=4, vocabulary=4096, length=128, causal=True):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.randn(length, width) * 0.02)
        self.blocks = nn.Sequential(*(Block(width, heads, causal) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.blocks(self.tokens(x) + self.positions)))


def deep_mlp(layers: int = 8, width: int = 512) -> nn.Module:
    """Equal layers, so that it divides evenly into stages."""
    pairs = [(nn.Linear(width, width), nn.ReLU()) for _ in range(layers)]
    return nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])


class Encoder(nn.Module):
    """Transformer layers that attend both ways, over vectors."""

    def __init__(self, layers=2, width=256, heads=4):
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width, heads, causal=False) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(self.blocks(x))


class VisionTransformer(nn.Module):
    """ViT-Tiny/16, for images of 224 by 224."""

    def __init__(self, width=192):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.summary = nn.Parameter(torch.randn(1, 1, width) * 0.02)
        self.positions = nn.Parameter(torch.randn(197, width) * 0.02)
        self.encoder, self.head = Encoder(12, width, 3), nn.Linear(width, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        patches = self.patches(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.summary.expand(x.shape[0], -1, -1), patches], dim=1)
        return self.head(self.encoder(tokens + self.positions)[:, 0])


def depthwise_cnn(widths=(64, 128, 128, 256, 256, 512, 512, 512), classes=1000) -> nn.Module:
    """In the manner of MobileNet: the resolution halves where the width doubles."""
    layers, inputs = [convolution(3, widths[0] // 2, 3, 2), nn.ReLU6()], widths[0] // 2
    for index, width in enumerate(widths):
        stride = 2 if index and width > inputs else 1
        layers += [convolution(inputs, inputs, 3, stride, groups=inputs), nn.ReLU6()]
        layers += [convolution(inputs, width, 1, 1), nn.ReLU6()]
        inputs = width
    return nn.Sequential(*layers, classifier_head(inputs, classes))


def two_convolutions(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        convolution(inputs, outputs, 3, 1),
        nn.ReLU(),
        convolution(outputs, outputs, 3, 1),
        nn.ReLU(),
    )


class UNetLevel(nn.Module):
    def __init__(self, inputs: int, width: int, below: int) -> None:
        super().__init__()
        self.enter, self.leave = two_convolutions(inputs, width), two_convolutions(2 * width, width)
        self.inner = nn.Sequential(
            nn.MaxPool2d(2),
            UNetLevel(width, 2 * width, below - 1) if below else two_convolutions(width, 2 * width),
            nn.ConvTranspose2d(2 * width, width, 2, 2),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.enter(x)
        return self.leave(torch.cat([x, self.inner(x)], dim=1))


def unet() -> nn.Module:
    return nn.Sequential(UNetLevel(3, 32, 2), nn.Conv2d(32, 4, 1))


class Tagger(nn.Module):
    """Two LSTM layers, and a class for every position."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(128, 256, 2, batch_first=True), nn.Linear(256, 32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0])


class Published(nn.Module):
    """A model of the Hugging Face hub, taking its inputs by position and giving plain tensors."""

    def __init__(self, kind, repository, inputs, outputs=("logits",), **settings):
        import transformers

        super().__init__()
        self.model = getattr(transformers, kind).from_pretrained(repository, **settings)
        self.inputs, self.outputs = inputs, outputs

    def forward(self, *arrays: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.model(**dict(zip(self.inputs, arrays, strict=True)))
        return tuple(results[name] for name in self.outputs)
