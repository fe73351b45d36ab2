"""Preconditioning after Povey, Zhang and Khudanpur (arXiv 1410.7455).

Rows are multiplied by the inverse of their smoothed covariance, scaled so that their expected norm
is unchanged. The paper's rows are a layer's inputs and errors, and these are its gradient's.
"""

from collections import defaultdict
from collections.abc import Generator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from senone.trainer.streams import Streams

SMOOTHING = 4.0  # mean eigenvalues added to the covariance's diagonal
NEW_SHARE = 0.25  # weight of one minibatch in the running covariance
FIRST_ITERATIONS = 3
TINY = 1e-20
Work = Generator[Tensor, Tensor, None]  # it yields matrices, and is sent their inverse roots


def diagonal_scales(variances: Tensor) -> Tensor:
    """The same preconditioner for a diagonal covariance."""
    scales = 1 / (variances + SMOOTHING * variances.mean())
    return scales * (variances.sum() / (variances * scales**2).sum()).sqrt()


class Preconditioner:
    """Tracks a covariance as  basis @ core @ basis.T + rest * (I - basis @ basis.T).

    It uses Cholesky factors where the paper has an eigendecomposition, which on a GPU
    would wait for the host.
    """

    def __init__(self, dim: int, rank: int, device: torch.device, dtype: torch.dtype) -> None:
        rank = min(rank, dim // 2)
        self.basis = torch.zeros(dim, rank, device=device)
        self.core = torch.zeros(rank, rank, device=device)
        self.total = torch.zeros((), device=device)  # the covariance's trace
        self.gain = torch.ones((), device=device)
        self.down = torch.zeros(dim, rank, device=device, dtype=dtype)
        self.up = torch.zeros(rank, dim, device=device, dtype=dtype)
        self.state = [self.basis, self.core, self.total, self.gain, self.down, self.up]

    def apply(self, rows: Tensor) -> Tensor:
        """The preconditioned rows, still to be multiplied by `gain`."""
        return torch.addmm(rows, rows @ self.down, self.up)

    def start(self, rows: Tensor, squares: Tensor) -> Work:
        """Forget the past, and estimate the covariance from these rows alone."""
        for tensor in self.state:
            tensor.zero_()
        self.basis.copy_((yield from _orthonormal(self.basis.normal_())))
        for _ in range(FIRST_ITERATIONS):
            yield from self.observe(rows, squares, share=1.0)

    def observe(self, rows: Tensor, squares: Tensor, share: float = NEW_SHARE) -> Work:
        """Mix in these rows' covariance, and move the basis by one power iteration.

        `squares` is the sum of theirs. Rows of zeros leave a basis as it is, and carry no weight.
        """
        old, (dim, rank) = self.basis, self.basis.shape
        identity = torch.eye(rank, device=old.device)
        weight = share / len(rows)
        image = (1 - share) * old @ self.core + weight * (rows.T @ (rows @ old.to(rows.dtype)))
        total = (1 - share) * self.total + weight * squares
        smoothing = SMOOTHING * total / dim + TINY
        # The shift keeps the image's columns independent where the rows span too few directions.
        basis = yield from _orthonormal(image / smoothing + 0.01 * old)

        overlap, rest = old.T @ basis, self._rest()
        past = overlap.T @ (self.core - rest * identity) @ overlap + rest * identity
        projected = (rows @ basis.to(rows.dtype)).float()
        self.core.copy_((1 - share) * past + weight * projected.T @ projected)
        self.basis.copy_(basis)
        self.total.copy_(total)

        rest = self._rest()
        half = yield (self.core + smoothing * identity) / (rest + smoothing)
        inside = (half.T @ half).float()
        self.down.copy_(basis)
        self.up.copy_((inside - identity) @ basis.T)
        remaining = (inside @ self.core * inside).sum() + rest * (dim - rank)
        self.gain.copy_(((total + TINY) / (remaining + TINY)).sqrt())

    def _rest(self) -> Tensor:
        dim, rank = self.basis.shape
        return (self.total - self.core.trace()).clamp_min(0) / (dim - rank)


def together(works: list[Work], streams: Streams) -> None:
    """Does them in step, as a GPU factorises many small matrices as quickly as one.

    They must all yield equally often.
    """
    roots: dict[int, Tensor] = {}
    while True:
        asked = streams.run(partial(_send, w, roots.get(n)) for n, w in enumerate(works))
        by_size: dict[int, dict[int, Tensor]] = defaultdict(dict)
        for number, matrix in enumerate(asked):
            if matrix is not None:
                by_size[len(matrix)][number] = matrix
        if not by_size:
            return
        for alike in by_size.values():
            roots |= zip(alike, _inverse_roots(torch.stack(list(alike.values()))), strict=True)


def _send(work: Work, root: Any) -> Tensor | None:
    try:
        return work.send(root)
    except StopIteration:
        return None


def _inverse_roots(matrices: Tensor) -> Tensor:
    """The inverse of each positive definite matrix's Cholesky factor, in float64."""
    factors = torch.linalg.cholesky_ex(matrices.double()).L
    identity = torch.eye(factors.shape[1], dtype=factors.dtype, device=factors.device)
    inverses: Tensor = torch.linalg.solve_triangular(factors, identity, upper=False)
    return inverses


def _orthonormal(columns: Tensor) -> Generator[Tensor, Tensor, Tensor]:
    columns = columns.double()
    root = yield columns.T @ columns
    return (columns @ root.T).float()
