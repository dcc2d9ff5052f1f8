"""The built-in networks for text. Both take token numbers, with 0 for padding."""

import torch
from torch import Tensor, nn


class LstmClassifier(nn.Module):
    """An LSTM whose outputs are pooled by their maximum over the words."""

    def __init__(self, tokens: int, outputs: int, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, width, padding_idx=0)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.head = nn.Linear(width, outputs)

    def forward(self, words: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(words))
        pooled = states.masked_fill(words[..., None] == 0, -1).amax(1)  # no state is below -1
        outputs: Tensor = self.head(pooled)
        return outputs


class GruLanguageModel(nn.Module):
    """A GRU whose output layer is its embedding (Press and Wolf, 2017).

    Only the last state meets the vocabulary, so a sample costs one product with it, whatever its length.
    """

    def __init__(self, tokens: int, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, tokens)
        self.head.weight = self.embedding.weight
        with torch.no_grad():
            self.embedding.weight.uniform_(-0.3, 0.3)

    def forward(self, words: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.gru(self.embedding(words))[1][0])
        return outputs
