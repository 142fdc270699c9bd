"""A prior over `z` fitted after training. It is ours: the paper draws from N(0, 1)."""

import warnings

import torch
from torch import Tensor, nn


class StylePrior(nn.Module):
    """p(z | class): one mixture of diagonal Gaussians, with mixing weights for each class."""

    means: Tensor  # [components, z]
    scales: Tensor  # [components, z]
    counts: Tensor  # [classes, components]

    def __init__(self, components: int, classes: int, size: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(components, size))
        self.register_buffer("scales", torch.ones(components, size))
        self.register_buffer("counts", torch.ones(classes, components))

    def fit(self, z: Tensor, symbols: Tensor) -> None:
        """Cluster the codes [N, z] of training tiles whose classes are `symbols` [N]."""
        from sklearn.cluster import KMeans

        used = max(1, min(len(self.means), len(z) // 4))
        with warnings.catch_warnings(action="ignore"):  # fewer distinct codes than clusters
            kmeans = KMeans(used, max_iter=20, n_init=1, random_state=0).fit(z.cpu().numpy())
        cluster = torch.as_tensor(kmeans.labels_, device=z.device).long()
        self.counts.zero_()
        for k in cluster.unique().tolist():
            members = cluster == k
            self.means[k] = z[members].mean(0)
            self.scales[k] = z[members].std(0, correction=0)
            self.counts[:, k] = symbols[members].bincount(minlength=len(self.counts))
        unseen = self.counts.sum(1) == 0
        self.counts[unseen] = self.counts.sum(0)

    def sample(self, symbols: Tensor, spread: float) -> Tensor:
        """A code for each symbol: [...] -> [..., z].

        A spread below 1 pulls codes toward their class's mean, trading variety for legibility.
        """
        k = torch.multinomial(self.counts[symbols.flatten()], 1).view_as(symbols)
        z = self.means[k] + self.scales[k] * torch.randn_like(self.means[k])
        return torch.lerp(self.centre(symbols), z, spread)

    def centre(self, symbols: Tensor) -> Tensor:
        """The mean code of each symbol's class."""
        return (self.counts @ self.means / self.counts.sum(1, keepdim=True))[symbols]
