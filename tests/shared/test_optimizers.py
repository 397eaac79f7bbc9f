import torch
from torch import nn

from shared.training.optimizers import AdamW, Muon, orthogonalised


def test_singular_values_come_near_one_and_directions_stay():
    matrices = torch.randn(2, 48, 20, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrices) - u @ v, 2).max() < 0.35


def test_matrices_step_as_in_torchs_muon_and_biases_as_in_adamw():
    ours, theirs = nn.Linear(32, 24), nn.Linear(32, 24)
    theirs.load_state_dict(ours.state_dict())
    start, x = ours.weight.detach().clone(), torch.randn(64, 32, generator=torch.Generator().manual_seed(0))
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": list(ours.parameters()), "lr": 0.01}], weight_decay=0.1),
        torch.optim.Muon([theirs.weight], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW([theirs.bias], **options),
    ]
    for _ in range(3):
        for layer in (ours, theirs):
            layer.zero_grad()
            layer(x).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours.weight - theirs.weight).norm() < 0.05 * (ours.weight - start).norm()
    torch.testing.assert_close(ours.bias, theirs.bias, atol=1e-3, rtol=0)


def test_adamw_equals_torchs_and_passes_over_weights_without_a_gradient():
    ours, theirs = (nn.ModuleList([nn.Linear(5, 3), nn.Linear(2, 2)]) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimizers = [
        AdamW([{"params": list(ours.parameters()), "lr": 0.01}], (0.5, 0.9), 0.1),
        torch.optim.AdamW(theirs.parameters(), 0.01, (0.5, 0.9), weight_decay=0.1, fused=True),
    ]
    for x in torch.randn(4, 8, 5, generator=torch.Generator().manual_seed(0)):
        for layers, optimizer in zip((ours, theirs), optimizers, strict=True):
            layers.zero_grad()
            layers[0](x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
