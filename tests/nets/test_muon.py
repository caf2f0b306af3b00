import pytest
import torch
from torch import nn

from satseg.nets.muon import Muon


@pytest.mark.parametrize("shape", [(8, 16, 3), (64, 2, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_filters_move_along_the_gradients_singular_vectors_and_biases_by_adam(shape, dtype):
    torch.manual_seed(0)
    outputs, inputs, side = shape
    layer = nn.Conv2d(inputs, outputs, side)
    before = [weight.detach().clone() for weight in layer.parameters()]
    for weight in layer.parameters():
        weight.grad = 0.1 * torch.randn_like(weight)
    optimizer = Muon(layer.parameters(), 0, dtype)
    optimizer.param_groups[0]["lr"] = 0.01
    optimizer.step()
    left, _, right = torch.linalg.svd(layer.weight.grad.flatten(1), full_matrices=False)
    moved = (before[0] - layer.weight.detach()).flatten(1)
    assert torch.cosine_similarity(moved.flatten(), (left @ right).flatten(), dim=0) > 0.97
    assert 0.68 < moved.square().mean().sqrt() / (0.2 * 0.01) < 1.2
    torch.testing.assert_close(
        before[1] - layer.bias, 0.01 * layer.bias.grad.sign(), rtol=0.01, atol=0
    )
