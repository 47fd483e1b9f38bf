"""BERT's forward pass in NumPy, which is all that these models need, and spares a gigabyte of PyTorch.

Texts are laid end to end instead of being padded. Only attention has to tell them apart.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]


class Bert:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, NDArray[Any]]) -> None:
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config.get("layer_norm_eps", 1e-12)
        self._weights = {name.removeprefix("bert."): np.asarray(each, np.float32) for name, each in weights.items()}

    def encode(self, ids: Sequence[Sequence[int]], types: Sequence[Sequence[int]]) -> list[Matrix]:
        """Return the last layer's state of each token of each text."""
        spans = [slice(*ends) for ends in pairwise(accumulate(map(len, ids), initial=0))]
        lookups = {"word": ids, "token_type": types, "position": [range(len(each)) for each in ids]}
        embedded = [
            self._weights[f"embeddings.{name}_embeddings.weight"][list(chain.from_iterable(rows))]
            for name, rows in lookups.items()
        ]
        states = self._normalise(embedded[0] + embedded[1] + embedded[2], "embeddings")
        for number in range(self._layers):
            layer = f"encoder.layer.{number}"
            attended = self.dense(self._attend(states, spans, layer), f"{layer}.attention.output.dense")
            states = self._normalise(attended + states, f"{layer}.attention.output")
            widened = _gelu(self.dense(states, f"{layer}.intermediate.dense"))
            states = self._normalise(self.dense(widened, f"{layer}.output.dense") + states, f"{layer}.output")
        return [states[span] for span in spans]

    def dense(self, states: Matrix, name: str) -> Matrix:
        result: Matrix = states @ self._weights[f"{name}.weight"].T
        result += self._weights[f"{name}.bias"]
        return result

    def _attend(self, states: Matrix, spans: list[slice], layer: str) -> Matrix:
        queries, keys, values = (
            self.dense(states, f"{layer}.attention.self.{part}").reshape(len(states), self._heads, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        queries /= math.sqrt(queries.shape[2])
        mixed = np.empty_like(values)
        for span in spans:
            shares = queries[:, span] @ keys[:, span].swapaxes(1, 2)
            shares -= shares.max(axis=2, keepdims=True)
            np.exp(shares, out=shares)
            mixed[:, span] = shares @ values[:, span] / shares.sum(axis=2, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(states.shape)

    def _normalise(self, states: Matrix, name: str) -> Matrix:
        states -= states.mean(axis=1, keepdims=True)
        states /= np.sqrt(np.square(states).mean(axis=1, keepdims=True) + self._epsilon)
        states *= self._weights[f"{name}.LayerNorm.weight"]
        states += self._weights[f"{name}.LayerNorm.bias"]
        return states


def _gelu(values: Matrix) -> Matrix:
    """NumPy has no `erf`. The usual form with `tanh` is within 0.0005 of it."""
    gate = np.square(values)
    gate *= 0.044715 * math.sqrt(2 / math.pi)
    gate += math.sqrt(2 / math.pi)
    gate *= values
    np.tanh(gate, out=gate)
    gate += 1
    values *= gate
    values *= 0.5
    return values
