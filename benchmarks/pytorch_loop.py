"""The paper's MNIST recipe as a plain PyTorch loop, which does not skip rows of zero weight."""

import copy
import json
import sys

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

PRIOR, RHO, TAU, RATE, EPOCHS, STEPS = 0.49, 0.3, 0.7, 1e-3, 100, 50


def draw(x: torch.Tensor, y: np.ndarray, pool: np.ndarray, size: int) -> list[torch.Tensor]:
    groups = [(y[pool] % 2 == 0, size), (np.isin(y[pool], [1, 3, 5]), size), (pool >= 0, 12 * size)]
    return [x[np.random.permutation(pool[mask])[:count]] for mask, count in groups]


def network() -> nn.Module:
    """Pooling before the ReLU and channels last give the same model in half the time."""
    layers = [nn.Conv2d(1, 5, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(5, 10, 5), nn.MaxPool2d(2)]
    layers += [nn.ReLU(), nn.Flatten(), nn.Linear(160, 40), nn.ReLU(), nn.Dropout(0.5)]
    model = nn.Sequential(*layers, nn.Linear(40, 1), nn.Flatten(0))
    return model.to(memory_format=torch.channels_last)


@torch.no_grad()
def probabilities(model: nn.Module, groups: list[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.cat([model.eval()(b) for b in rows.split(500)]).sigmoid() for rows in groups]


def fit(train: list[torch.Tensor], validation: list[torch.Tensor], loss, criterion) -> nn.Module:
    model, best = network(), (np.inf, None)
    optimizer = torch.optim.Adam(
        model.parameters(), RATE, weight_decay=1e-4, amsgrad=True, fused=True
    )
    for _ in range(EPOCHS):
        model.train()
        for rows in zip(*(torch.randperm(len(x)).chunk(STEPS) for x in train), strict=True):
            logits = model(torch.cat([x[at] for x, at in zip(train, rows, strict=True)]))
            optimizer.zero_grad()
            loss(*logits.split([len(at) for at in rows]), rows).backward()
            optimizer.step()
        if (risk := criterion(*probabilities(model, validation))) < best[0]:
            best = risk, copy.deepcopy(model)
    return best[1]


def sigma_loss(p: torch.Tensor, n: torch.Tensor, u: torch.Tensor, _: tuple) -> torch.Tensor:
    first = PRIOR * softplus(-p).mean() + RHO * softplus(-n).mean()
    negative = softplus(u).mean() - PRIOR * softplus(p).mean() - RHO * softplus(n).mean()
    return -negative if negative < 0 else first + negative


def main(path: str, seed: int) -> None:
    torch.set_flush_denormal(True)  # Weight decay makes them, and TensorFlow flushes them too.
    torch.manual_seed(seed)
    np.random.seed(seed)
    data = dict(np.load(path))
    mean, spread = data["x_train"][:5000].mean(), data["x_train"][:5000].std()
    x, test = (
        (torch.tensor(data[k])[:, None].float() - mean) / spread for k in ("x_train", "x_test")
    )
    before, after = np.split(np.random.permutation(len(x)), [40_000])
    train, validation = draw(x, data["y_train"], before, 500), draw(x, data["y_train"], after, 100)

    def squared(p: torch.Tensor, n: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        return (u**2).mean() - 2 * PRIOR * p.mean() - 2 * RHO * n.mean()

    sigma = probabilities(fit(train, validation, sigma_loss, squared), train)
    eta = sigma[2].quantile(TAU * (1 - PRIOR - RHO))
    weights = [torch.where(s > eta, (1 - s) / s, 0) for s in sigma[:2]]
    weights.append(torch.where(sigma[2] <= eta, 1 - sigma[2], 0))

    def pubn_loss(p: torch.Tensor, n: torch.Tensor, u: torch.Tensor, rows: tuple) -> torch.Tensor:
        w_p, w_n, w_u = (w[at] for w, at in zip(weights, rows, strict=True))
        labeled = PRIOR * (softplus(-p) + w_p * softplus(p)).mean()
        return labeled + RHO * ((1 + w_n) * softplus(n)).mean() + (w_u * softplus(u)).mean()

    model = fit(train, validation, pubn_loss, lambda p, n, u: u.mean() - 2 * PRIOR * p.mean())
    flags = probabilities(model, [test])[0].numpy() > 0.5
    print(json.dumps({"error": float((flags != (data["y_test"] % 2 == 0)).mean())}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
