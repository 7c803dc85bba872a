import numpy as np
import pytest

from trialwise.spec.circuit_settings import CircuitSettings
from trialwise.workflows.circuit import training
from trialwise.workflows.circuit.evaluation import Evaluation

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("correct_counts", "span"), [([6, 2, 1], 3), ([1], 0), ([2] * 19, 20)])
def test_staircase_continues_while_two_of_six_sequences_are_correct(monkeypatch, correct_counts, span):
    lengths = []

    def fake_evaluate_network(network, hyperparameters, sequences):
        length = len(sequences.response_steps)
        lengths.append(length)
        correct = np.ones((10, length))
        correct[correct_counts[length - 2] : 6, 0] = 0
        return Evaluation(correct, None, None, 1 - correct, None)

    monkeypatch.setattr(training, "evaluate_network", fake_evaluate_network)
    monkeypatch.setattr(training, "_train_epoch", lambda network, state, *_: (network, state))
    assert training.train_network("digit-span", CircuitSettings(epochs=1), np.inf, 0)["span"] == span
    # Each length is evaluated on training sequences and on test sequences.
    assert lengths[::2] == list(range(2, 2 + len(correct_counts)))
