"""The posterior of a linear-Gaussian model."""

import torch
from torch import Tensor


def linear_posterior(rows: Tensor, targets: Tensor, prior_std: Tensor) -> tuple[Tensor, Tensor]:
    """For targets ~ N(A x, I) and x ~ N(0, diag(prior_std)²): the means (..., size, columns) and a factor F of F Fᵀ.

    With x = prior_std ∘ z, the triangle of the QR decomposition of [A prior_std, targets; I, 0] is [R, c], where RᵀR
    is z's precision and R⁻¹c its mean. Forming AᵀA would lose the small directions when the noise is small.
    """
    size, columns = rows.shape[-1], targets.shape[-1]
    prior = torch.eye(size, size + columns, dtype=rows.dtype, device=rows.device).expand(*rows.shape[:-2], -1, -1)
    data = torch.cat([rows * prior_std[..., None, :], targets], dim=-1)
    upper, projected = (
        torch.linalg.qr(torch.cat([data, prior], dim=-2), mode="r").R[..., :size, :].split([size, columns], -1)
    )
    solved = torch.linalg.solve_triangular(upper, torch.cat([projected, prior[..., :size]], dim=-1), upper=True)
    mean, factor = (prior_std[..., None] * solved).split([columns, size], -1)
    return mean, factor
