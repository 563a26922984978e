"""The ridge regression of each item on the others, as an exact inner product. Only a small log's is narrow enough.

Such a log has too few users to teach the VAE which single items go together, and that decides the top of a list.
"""

import torch
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.model.ease import item_gram

JITTER = 1e-6  # items with the same users make their Gram matrix singular


def ridge_rows(train: csr_array, penalty: float, device: torch.device) -> Tensor:
    """W, (I, min(U, I)), such that W Wᵀ = (XᵀX + λ)⁻¹ XᵀX."""
    if train.shape[0] > train.shape[1]:  # any matrix with the same XᵀX will do
        factor = _cholesky(item_gram(train).to(device, torch.float64), JITTER).T.float()
        gram = factor @ factor.T
    else:
        factor, gram = torch.from_numpy(train.toarray()).to(device).float(), item_gram(train.T.tocsr()).to(device)
    return torch.linalg.solve_triangular(_cholesky(gram, penalty), factor, upper=False).T.contiguous()


def without_own_item(rows: Tensor) -> Tensor:
    """Item rows whose product with W's is the regression in which no item may predict itself."""
    return rows / (1 - rows.square().sum(dim=1, keepdim=True))


def _cholesky(gram: Tensor, diagonal: float) -> Tensor:
    gram.diagonal().add_(diagonal)
    return torch.linalg.cholesky(gram)
