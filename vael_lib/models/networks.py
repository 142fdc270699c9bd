"""The encoder and decoder of Tables 2 to 5. Their layers come from the config."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vael_lib.config import Config
from vael_lib.errors import VaelError

Shape = tuple[int, int, int]  # channels, height, width


class Dropout(nn.Module):
    """Dropout that spends one random byte an element on the CPU, where torch's own is slow."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        level = self.p * 256
        if not self.training or x.device.type != "cpu" or not level.is_integer():
            return F.dropout(x, self.p, self.training)
        noise = torch.empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        keep = noise.view(torch.uint8)[: x.numel()].to(x.dtype).ge_(level).div_(1 - self.p)
        return x * keep.as_strided(x.shape, torch.empty_like(x).stride())


class Network(nn.Sequential):
    """Layers that run in bfloat16 on a GPU that has it, and always return float32."""

    def __init__(self, config: Config, layers: list[nn.Module]) -> None:
        super().__init__(*layers)
        self.mixed_precision = config.mixed_precision
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda and self.mixed_precision and torch.cuda.is_bf16_supported(False):
            with torch.autocast("cuda", torch.bfloat16):
                return super().forward(x).float()
        return super().forward(x)


class ChannelsLast(nn.Module):
    """Lays maps out the way that convolutions read them fastest."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)


class PixelLayer(nn.ConvTranspose2d):
    """A transposed convolution computed as a plain one and a pixel shuffle.

    The result is the same, and with one or three output channels it comes several times sooner.
    """

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        step, crop = self.stride[0], int(self.padding[0])
        height, width = (
            (x.shape[2 + d] - 1) * step - 2 * crop + self.kernel_size[d] + self.output_padding[d]
            for d in (0, 1)
        )
        spans = [k + extra for k, extra in zip(self.kernel_size, self.output_padding, strict=True)]
        rows, columns = (-(-span // step) for span in spans)
        padding = (0, columns * step - self.kernel_size[1], 0, rows * step - self.kernel_size[0])
        weight = F.pad(self.weight, padding).reshape(
            -1, self.out_channels, rows, step, columns, step
        )
        weight = weight.flip(2, 4).permute(1, 3, 5, 0, 2, 4).flatten(0, 2)
        assert self.bias is not None
        bias = self.bias[:, None].expand(-1, step * step).flatten()
        full = F.pixel_shuffle(F.conv2d(x, weight, bias, padding=(rows - 1, columns - 1)), step)
        if full.shape[2:] == (height, width):
            return full
        return F.pad(
            full, (-crop, crop + width - full.shape[3], -crop, crop + height - full.shape[2])
        )


def encoder(config: Config, image: Shape, outputs: int) -> Network:
    """[B, C, H, W] -> [B, outputs]."""
    shapes = _map_shapes(config, image)
    layers: list[nn.Module] = [ChannelsLast()]
    for i, (_, kernel, stride, padding) in enumerate(config.layers):
        channels = shapes[i + 1][0]
        layers.append(nn.Conv2d(shapes[i][0], channels, kernel, stride, padding))
        layers += _after(config, nn.BatchNorm2d(channels), dropout=i < 2)
    features = torch.Size(shapes[-1]).numel()
    layers.append(nn.Flatten())
    if config.hidden:
        layers.append(nn.Linear(features, config.hidden))
        layers += _after(config, nn.BatchNorm1d(config.hidden))
    layers.append(nn.Linear(config.hidden or features, outputs))
    return Network(config, layers)


def decoder(config: Config, image: Shape, inputs: int) -> Network:
    """[B, inputs] -> pixel logits [B, C, H, W]. It mirrors the encoder's strided layers."""
    shapes = _map_shapes(config, image)
    strided = [i for i, layer in enumerate(config.layers) if layer[2] > 1 or i == 0]
    shape = shapes[strided[-1] + 1]
    layers: list[nn.Module] = []
    if config.hidden:
        layers.append(nn.Linear(inputs, config.hidden))
        layers += _after(config, nn.BatchNorm1d(config.hidden))
    layers.append(nn.Linear(config.hidden or inputs, torch.Size(shape).numel()))
    layers += [nn.Unflatten(1, shape), ChannelsLast()]
    if config.batch_norm:
        layers += _after(config, nn.BatchNorm2d(shape[0]))
    for count, i in enumerate(reversed(strided)):
        layers.append(_upsample(shape, shapes[i], *config.layers[i][1:]))
        shape = shapes[i]
        if i > 0:
            layers += _after(config, nn.BatchNorm2d(shape[0]), dropout=count < 2)
    return Network(config, layers)


def _after(config: Config, norm: nn.Module, dropout: bool = False) -> list[nn.Module]:
    layers = [norm] if config.batch_norm else []
    layers.append(nn.ReLU(inplace=True) if config.activation == "relu" else nn.SELU(inplace=True))
    return [*layers, Dropout(config.dropout)] if dropout and config.dropout else layers


def _upsample(source: Shape, target: Shape, kernel: int, stride: int, padding: int) -> nn.Module:
    """Undo one convolution's change of size.

    Where the convolution dropped a row or column, an even kernel grows (the 5x4 of Table 2)
    and an odd one pads its output (Table 3).
    """
    rows, columns = (target[d] - (source[d] - 1) * stride + 2 * padding - kernel for d in (1, 2))
    layer = PixelLayer if target[0] <= 3 else nn.ConvTranspose2d
    if kernel % 2 == 0:
        size = (kernel + rows, kernel + columns)
        return layer(source[0], target[0], size, stride, padding)
    return layer(source[0], target[0], kernel, stride, padding, (rows, columns))


def _map_shapes(config: Config, image: Shape) -> list[Shape]:
    """The image's shape, then that of each convolution's output."""
    shapes = [image]
    for multiple, kernel, stride, padding in config.layers:
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in shapes[-1][1:])
        if min(height, width) < 1:
            raise VaelError(
                f"Images of {image[2]}x{image[1]} pixels are too small for layers = "
                f"{config.layers}. Use fewer layers or larger images."
            )
        shapes.append((multiple * config.width, height, width))
    return shapes
