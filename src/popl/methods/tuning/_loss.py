"""The population's likelihood as a torch module."""

import numpy as np
import torch
from torch import nn

from popl.preferences import UNKNOWN, Preferences, require_preferences
from popl.support import require_count


class PopulationLoss(nn.Module):
    """The negative log-likelihood of a batch of the comparisons in `prefs`, under a mixture of linear rewards.

    A person's likelihood is the sum over members of mixture weight * product of sigmoid(margin) over all their
    answers. Answers outside the batch use their cached log-likelihoods. Unlike a single reward's loss, it therefore
    preserves features on which people disagree. Pass its `parameters()` to your optimiser too.

    Args:
        prefs: All the training comparisons, for their annotators, ties and weights.
        width: The number of features of an item.
        members: The number of mixture components.
    """

    def __init__(self, prefs: Preferences, width: int, *, members: int = 8) -> None:
        super().__init__()
        require_preferences(prefs)
        require_count("width", width)
        require_count("members", members)
        unnamed_codes = len(prefs.annotator_ids) + np.arange(len(prefs))
        person_codes = np.where(prefs.annotator == UNKNOWN, unnamed_codes, prefs.annotator)
        person_indices = np.unique(person_codes, return_inverse=True)[1]
        # The names of parameters and buffers are `state_dict` keys.
        self.shared = nn.Parameter(torch.zeros(width))
        self.differences = nn.Parameter(torch.randn(members, width, generator=torch.Generator().manual_seed(0)) / width)
        self.log_sureness = nn.Parameter(torch.linspace(-0.5, 0.5, members) * (members > 1))
        self.log_shares, self.outside = nn.Parameter(torch.zeros(members)), nn.Parameter(torch.zeros(members))
        self.person: torch.Tensor = nn.Buffer(torch.tensor(person_indices))
        self.wins: torch.Tensor = nn.Buffer(torch.tensor(1 - prefs.tie / 2, dtype=torch.float32))
        self.weight: torch.Tensor = nn.Buffer(torch.tensor(prefs.weight, dtype=torch.float32))
        self.is_item: torch.Tensor = nn.Buffer(torch.tensor(np.stack([prefs.chosen, prefs.rejected]) >= 0))
        self.row_fits: torch.Tensor = nn.Buffer(torch.zeros(len(prefs), members))
        self.person_fits: torch.Tensor = nn.Buffer(torch.zeros(int(person_indices.max()) + 1, members))

    def rewards(self, features: torch.Tensor) -> torch.Tensor:
        """Return every member's reward.

        Args:
            features: An (items, width) tensor.

        Returns:
            An (items, members) tensor.
        """
        heads = self.shared + self.differences - self.differences.mean(dim=0)
        return features.float() @ heads.T * self.log_sureness.exp()

    def forward(self, chosen: torch.Tensor, rejected: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Return the loss of a batch. In `eval()` mode, each comparison is treated as a new person's.

        Args:
            chosen: The (rows, width) features of the chosen items. Those of an outside option are ignored.
            rejected: The (rows, width) features of the rejected items.
            rows: The distinct indices of the comparisons in `prefs`.

        Returns:
            Their mean loss.
        """
        item_rewards = self.rewards(torch.stack([chosen, rejected]))
        pair_rewards = torch.where(self.is_item[:, rows, None], item_rewards, self.outside)
        margins, targets, weight = pair_rewards[0] - pair_rewards[1], self.wins[rows, None], self.weight[rows]
        log_mixture_weights = self.log_shares.log_softmax(dim=0)
        log_wins, log_losses = nn.functional.logsigmoid(margins), nn.functional.logsigmoid(-margins)
        if not self.training:
            log_wins = (log_wins + log_mixture_weights).logsumexp(dim=1, keepdim=True)
            log_losses = (log_losses + log_mixture_weights).logsumexp(dim=1, keepdim=True)
        row_log_likelihoods = (targets * log_wins + (1 - targets) * log_losses) * weight[:, None]
        if not self.training:
            return -row_log_likelihoods.sum() / weight.sum()
        person_indices, inverse_indices = self.person[rows].unique(return_inverse=True)
        zeros = row_log_likelihoods.new_zeros(len(person_indices), row_log_likelihoods.shape[1])
        batch_log_likelihoods = zeros.index_add(0, inverse_indices, row_log_likelihoods)
        cached_log_likelihoods = self.person_fits[person_indices].index_add(
            0, inverse_indices, self.row_fits[rows], alpha=-1
        )
        self.row_fits[rows] = row_log_likelihoods.detach()
        self.person_fits[person_indices] = cached_log_likelihoods + batch_log_likelihoods.detach()
        log_responsibilities = (log_mixture_weights + cached_log_likelihoods).log_softmax(dim=1)
        return -(log_responsibilities + batch_log_likelihoods).logsumexp(dim=1).sum() / weight.sum()
