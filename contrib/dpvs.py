"""Dynamic pruning of the validation set (DPVS-Shapley, algorithms 1 and 2).

Where the paper's pseudocode and prose disagree, this follows the prose: hard samples are always kept, and
the draw of easy ones favours low confidence.
"""

import numpy as np

from contrib.meter import UNIT
from contrib.scoring_rules import PruningRules
from fl_core import exact
from fl_core.exact import Bools, Floats, Ints

_LEAST_UNCERTAINTY = UNIT // 1024
_LEAST_CHANCE = 0.25  # of the mean chance; it bounds the weight that one drawn sample can carry


class Matrices:
    """The judge and confidence matrices: the rows that pruning still looks at, and this round's new ones."""

    def __init__(self, rules: PruningRules, judge: Bools, confidence: Ints) -> None:
        self.rules, self._known = rules, len(judge)
        self._samples = judge.shape[1]
        self._judge, self._confidence = list(judge), list(confidence)

    def chances(self, round_number: int, coalition_size: int = 1) -> Floats:
        """Each sample's probability of being evaluated."""
        rules, chances = self.rules, np.ones(self._samples)
        if rules.mode == "off" or round_number <= rules.warm_up or len(self._judge) < rules.judge_rows:
            return chances
        easy = np.all(self._judge[-rules.judge_rows :], axis=0)
        keep = float(rules.keep[min(max(coalition_size, 1), len(rules.keep)) - 1])
        if rules.selection == "ignore":
            chances[easy] = 0
        elif rules.selection == "random":
            chances[easy] = keep
        elif keep < 1 and easy.any():
            rows = np.array(self._confidence[-rules.confidence_rows :], np.int64)[:, easy]
            uncertainty = (UNIT + _LEAST_UNCERTAINTY - rows).sum(axis=0)
            relative = (uncertainty * len(uncertainty)).astype(np.float64) / float(uncertainty.sum())
            chances[easy] = np.minimum(keep * np.maximum(relative, _LEAST_CHANCE), 1)
        return chances

    def add_row(self, samples: Ints, judge: Ints, confidence: Ints) -> Bools:
        """Samples that were left out count as right, and their confidence decays. Returns the judge row."""
        judged = np.ones(self._samples, bool)
        confident: Ints = np.zeros(self._samples, np.int64)
        if len(samples) < self._samples:
            confident = exact.fixed(self._confidence[-1] * float(self.rules.decay), 1)
        judged[samples], confident[samples] = judge > 0, confidence
        self._judge.append(judged)
        self._confidence.append(confident)
        return judged

    @property
    def has_new_rows(self) -> bool:
        return len(self._judge) > self._known

    def new_rows(self) -> tuple[Bools, Ints]:
        return np.array(self._judge[self._known :]), np.array(self._confidence[self._known :])


def draw(chances: Floats, seed: bytes, label: str) -> Bools:
    """Which samples are evaluated. Each has its own draw, so one changed chance moves one sample at most."""
    return exact.uniform(seed, label, len(chances)) < chances
