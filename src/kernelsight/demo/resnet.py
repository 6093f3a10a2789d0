"""Trains a ResNet-18 on random images, with three everyday mistakes for KernelSight to find.

The model is not channels-last, each batch is copied from pageable memory, and the loss is read back in every step.
"""

import sys
from typing import Any

import torch
from torch import nn
from torch.cuda import nvtx

STEPS, BATCH = 40, 128


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.norm1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.skip = nn.Identity()
        if stride > 1:
            self.skip = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Any) -> Any:
        y = self.norm1(self.conv1(x)).relu_()
        return (self.norm2(self.conv2(y)) + self.skip(x)).relu_()


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.stem = nn.Sequential(
            nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.blocks = nn.Sequential(*map(Block, widths, widths[1:]))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))

    def forward(self, x: Any) -> Any:
        return self.head(self.blocks(self.stem(x)))


def main(steps: int = STEPS) -> None:
    torch.manual_seed(0)
    model = ResNet().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randint(256, (BATCH, 3, 224, 224), dtype=torch.uint8), torch.randint(1000, (BATCH,))
    for step in range(steps):
        with nvtx.range(f"step {step}"):
            with nvtx.range("load"):
                x, y = images.cuda(non_blocking=True) / 255, labels.cuda(non_blocking=True)
            with nvtx.range("forward"), torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(x), y)
            with nvtx.range("backward"):
                loss.backward()
            with nvtx.range("update"):
                optimizer.step()
                optimizer.zero_grad()
            latest = loss.item()
    print(f"loss after {steps} steps: {latest:.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
