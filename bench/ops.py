"""Times each op in spool and in PyTorch, and prints spool's microseconds and how many times faster it is."""

import argparse
import subprocess
import timeit

import torch
import torch.nn.functional as F

SIZES = {"small": (2, 8, 16), "medium": (16, 16, 32), "large": (64, 32, 64)}  # batch, side, channels


def seconds_per_call(op):
    """The fastest of many short runs, which leaves out the interruptions."""
    op()
    calls = 1 + int(1e-3 / timeit.timeit(op, number=1))
    return min(timeit.repeat(op, number=calls, repeat=11)) / calls


def both_passes(op, x, dy):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(op(x), x, dy)


def through(layer, x, dy):
    x = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(layer(x), [x, *layer.parameters()], dy)


def channels_first(x):
    """In PyTorch's order of axes, with the channels still last in memory."""
    return x.permute(0, 3, 1, 2)


def recorded_chain(scalar, backward):
    y = scalar
    for _ in range(1000):
        y = y * scalar
    return torch.autograd.grad(y, scalar) if backward else y


def rows(n, side, c):
    """The rows of ops.cpp. A view is made contiguous, as spool's tensors are."""
    x, y = torch.randn(2, n, side, side, c)
    positive, mask = x.exp(), x > 0
    uint8s, integers, doubles = positive.byte(), positive.int(), x.double()
    channels, gate, pixels = torch.randn(c), torch.randn(n, 1, 1, c), torch.randn(n, side, side, 1)
    rgb, three = torch.randn(n, side, side * c // 4, 3), torch.randn(3)
    planes = rgb.permute(0, 3, 1, 2).contiguous()
    matrix = x.reshape(n * side, side * c)
    logits, labels = torch.randn(x.numel() // 16, 10), torch.randint(10, (x.numel() // 16, 1))
    order, pooled = torch.randperm(n * side), x.mean((1, 2))
    weights, squares, vector = torch.randn(side * c, 128), torch.randn(n, side, c, c), torch.randn(side * c)
    images = channels_first(x)
    kernel, grouped, single, depthwise = (
        channels_first(torch.randn(filters, 3, 3, inputs)) for filters, inputs in [(c, c), (c, c // 4), (1, c), (c, 1)])
    scalar = torch.ones((), requires_grad=True)
    return {
        "add": lambda: x + y,
        "add, float64": lambda: doubles + doubles,
        "add, int32": lambda: integers + integers,
        "add channels": lambda: x + channels,
        "add 3 channels": lambda: rgb + three,
        "multiply by a number": lambda: x * 2,
        "multiply by a gate": lambda: x * gate,
        "multiply by pixels": lambda: x * pixels,
        "divide": lambda: x / y,
        "power": lambda: positive**y,
        "maximum": lambda: torch.maximum(x, y),
        "greater": lambda: x > y,
        "where": lambda: torch.where(mask, x, y),
        "clip": lambda: x.clamp(-1, 1),
        "cast uint8": lambda: uint8s.float(),
        "cast to int32": lambda: x.int(),
        "relu": lambda: x.relu(),
        "tanh": lambda: x.tanh(),
        "sigmoid": lambda: x.sigmoid(),
        "gelu": lambda: F.gelu(x),
        "silu": lambda: F.silu(x),
        "elu": lambda: F.elu(x),
        "softplus": lambda: F.softplus(x),
        "exp": lambda: x.exp(),
        "log": lambda: positive.log(),
        "sqrt": lambda: positive.sqrt(),
        "sin": lambda: x.sin(),
        "sum": lambda: x.sum(),
        "sum, int32": lambda: integers.sum(),
        "sum to channels": lambda: x.sum((0, 1, 2)),
        "sum to 3 channels": lambda: rgb.sum((0, 1, 2)),
        "sum of channels": lambda: x.sum(-1),
        "sum of 3 channels": lambda: rgb.sum(-1),
        "sum of rows": lambda: matrix.sum(0),
        "mean of pixels": lambda: x.mean((1, 2)),
        "max of pixels": lambda: x.amax((1, 2)),
        "max": lambda: x.max(),
        "var of channels": lambda: x.var(-1, correction=0),
        "logsumexp": lambda: matrix.logsumexp(-1),
        "argmax of 10": lambda: logits.argmax(-1),
        "argmax": lambda: x.argmax(),
        "softmax of 10": lambda: logits.softmax(-1),
        "softmax of long rows": lambda: matrix.softmax(-1),
        "softmax, axis 1": lambda: x.softmax(1),
        "log_softmax of long rows": lambda: matrix.log_softmax(-1),
        "transpose a matrix": lambda: matrix.T.contiguous(),
        "transpose to channels first": lambda: x.permute(0, 3, 1, 2).contiguous(),
        "transpose 3 channels first": lambda: rgb.permute(0, 3, 1, 2).contiguous(),
        "transpose 3 channels last": lambda: planes.permute(0, 2, 3, 1).contiguous(),
        "transpose height and width": lambda: x.permute(0, 2, 1, 3).contiguous(),
        "flip 3 channels' width": lambda: rgb.flip(2),
        "slice pixels": lambda: x[:, 1:-1, 1:-1].contiguous(),
        "slice channels": lambda: x[..., : c // 2].contiguous(),
        "concatenate channels": lambda: torch.cat((x, y), -1),
        "concatenate batches": lambda: torch.cat((x, y), 0),
        "pad": lambda: F.pad(x, (0, 0, 1, 1, 1, 1)),
        "repeat": lambda: x.repeat_interleave(2, 2),
        "take rows": lambda: matrix.index_select(0, order),
        "take_along_axis": lambda: logits.gather(1, labels),
        "one_hot": lambda: F.one_hot(labels, 10),
        "uniform": lambda: torch.rand(x.shape),
        "normal": lambda: torch.randn(x.shape),
        "dropout": lambda: F.dropout(x, 0.5),
        "matmul": lambda: matrix @ weights,
        "matmul, batched": lambda: x @ squares,
        "matmul by a vector": lambda: matrix @ vector,
        "conv 3x3": lambda: F.conv2d(images, kernel, padding=1),
        "conv 3x3, stride 2": lambda: F.conv2d(images, kernel, stride=2),
        "conv 3x3, dilation 2": lambda: F.conv2d(images, kernel, dilation=2),
        "conv 3x3, 4 groups": lambda: F.conv2d(images, grouped, groups=4),
        "conv 3x3, 1 filter": lambda: F.conv2d(images, single),
        "depthwise_conv 3x3": lambda: F.conv2d(images, depthwise, groups=c),
        "conv_transpose 3x3, stride 2": lambda: F.conv_transpose2d(images, kernel, stride=2),
        "max_pool 2": lambda: F.max_pool2d(images, 2),
        "max_pool 3, stride 2": lambda: F.max_pool2d(images, 3, 2),
        "average_pool 2": lambda: F.avg_pool2d(images, 2),
        "adaptive_average_pool": lambda: F.adaptive_avg_pool2d(images, 7),
        "BatchNormalization and gradient": through(torch.nn.BatchNorm2d(c), images, channels_first(y)),
        "LayerNormalization and gradient": through(torch.nn.LayerNorm(c), x, y),
        "GroupNormalization and gradient": through(torch.nn.GroupNorm(4, c), images, channels_first(y)),
        "PReLU and gradient": through(torch.nn.PReLU(c), images, channels_first(y)),
        "UpSampling2D": lambda: F.interpolate(images, scale_factor=2),
        "UpSampling2D, bilinear": lambda: F.interpolate(images, scale_factor=2, mode="bilinear"),
        "relu and gradient": lambda: both_passes(torch.relu, x, y),
        "tanh and gradient": lambda: both_passes(torch.tanh, x, y),
        "softmax and gradient": lambda: both_passes(lambda v: v.softmax(-1), x, y),
        "mean and gradient": lambda: both_passes(lambda v: v.mean((1, 2)), x, pooled),
        "max and gradient": lambda: both_passes(lambda v: v.amax((1, 2)), x, pooled),
        "1,000 scalar ops, recorded": lambda: recorded_chain(scalar, False),
        "1,000 scalar ops and gradient": lambda: recorded_chain(scalar, True),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of bench_ops")
    parser.add_argument("only", nargs="*", help="parts of the names of the rows to run")
    args = parser.parse_args()
    lines = subprocess.check_output([args.program, *args.only], text=True).splitlines()
    peers = {size: rows(*shape) for size, shape in SIZES.items()}
    table = {}
    for name, size, seconds in (line.split("\t") for line in lines):
        ratio = seconds_per_call(peers[size][name]) / float(seconds)
        table.setdefault(name, []).append(f"{float(seconds) * 1e6:9.1f} | {ratio:5.2f}")

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Op | " + " | ".join(f"{size}, µs | ratio" for size in SIZES) + " |")
    print("|---" + "|--:" * 2 * len(SIZES) + "|")
    for name, cells in table.items():
        print(f"| {name:30} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
