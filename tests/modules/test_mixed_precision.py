import torch

from rlkit_plugins.modules import ConvTrunk, networks


def test_the_background_table_is_made_from_float32_weights_under_bf16(monkeypatch):
    dtypes, convolve = [], networks.convolve_changes

    def watched(images, offset, layers):
        dtypes.extend(layer.weight.dtype for layer in layers)
        return convolve(images, offset, layers)

    monkeypatch.setattr(networks, "convolve_changes", watched)
    trunk = ConvTrunk((2, 20, 20), [(4, 4, 2), (4, 3, 1)], [8], bf16=True)
    trunk(torch.zeros(32, 2, 20, 20, dtype=torch.uint8))
    assert dtypes == [torch.float32, torch.float32]
