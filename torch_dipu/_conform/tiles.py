"""The tilings, by padding, reshaping and permuting on the CPU, apart from the core's own."""

import torch


def split(tensor: torch.Tensor, dim: int, block: int) -> torch.Tensor:
    """Pads a dimension with zeros to whole blocks, and cuts it in two."""
    dim %= tensor.dim()
    before, size, after = tensor.shape[:dim], tensor.shape[dim], tensor.shape[dim + 1 :]
    padded = torch.cat([tensor, tensor.new_zeros(*before, -size % block, *after)], dim)
    return padded.reshape(*before, padded.shape[dim] // block, block, *after)


def as_nchw(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dim() == 4 else tensor.reshape((1, *tensor.shape, 1, 1, 1)[:4])


def nc1hwc0(tensor: torch.Tensor) -> torch.Tensor:
    return split(as_nchw(tensor), 1, 16).permute(0, 1, 3, 4, 2)


def fractal_z(tensor: torch.Tensor) -> torch.Tensor:
    n1_n0_c1_c0_h_w = split(split(as_nchw(tensor), 1, 16), 0, 16)
    return n1_n0_c1_c0_h_w.permute(2, 4, 5, 0, 1, 3).flatten(0, 2)


def fractal_nz(tensor: torch.Tensor) -> torch.Tensor:
    matrices = tensor.reshape((*tensor.shape, 1, 1)[: max(tensor.dim(), 2)])
    m1_m0_n1_n0 = split(split(matrices, -2, 16), -1, 32 if tensor.element_size() == 1 else 16)
    return m1_m0_n1_n0.permute(*range(matrices.dim() - 2), -2, -4, -3, -1)


def ndc1hwc0(tensor: torch.Tensor) -> torch.Tensor:
    return split(tensor, 1, 16).permute(0, 3, 1, 4, 5, 2)


def fractal_z_3d(tensor: torch.Tensor) -> torch.Tensor:
    n1_n0_c1_c0_d_h_w = split(split(tensor, 1, 16), 0, 16)
    return n1_n0_c1_c0_d_h_w.permute(4, 2, 5, 6, 0, 1, 3).flatten(0, 3)


TILES = {
    "NC1HWC0": nc1hwc0,
    "FRACTAL_Z": fractal_z,
    "FRACTAL_NZ": fractal_nz,
    "NDC1HWC0": ndc1hwc0,
    "FRACTAL_Z_3D": fractal_z_3d,
}
