import pytest
import torch
from torch import distributions as D

from rlkit_plugins.functional.distributions import CATEGORICAL, GAUSSIAN, ONE_HOT, joint


def test_categorical_samples_follow_the_probabilities_and_skip_masked_choices():
    probabilities = torch.tensor([0.7, 0.2, 0.1, 0.0])
    actions = CATEGORICAL.sample(CATEGORICAL.noise(torch.empty(100_000, 4)), probabilities.log())
    shares = actions.bincount(minlength=4) / len(actions)
    torch.testing.assert_close(shares, probabilities, atol=0.005, rtol=0)
    assert shares[3] == 0


def test_gaussian_samples_have_the_given_mean_and_deviation():
    loc, scale = torch.tensor([1.0, -2.0]), torch.tensor([0.5, 3.0])
    actions = GAUSSIAN.sample(GAUSSIAN.noise(torch.empty(100_000, 2)), loc, scale)
    torch.testing.assert_close(torch.std_mean(actions, 0), (scale, loc), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("family", "reference", "count"),
    [
        (CATEGORICAL, lambda logits: D.Categorical(logits=logits), 1),
        (ONE_HOT, lambda logits: D.OneHotCategorical(logits=logits), 1),
        (joint(CATEGORICAL, 2), lambda logits: D.Independent(D.Categorical(logits=logits), 2), 1),
        (joint(GAUSSIAN, 1), lambda loc, scale: D.Independent(D.Normal(loc, scale), 1), 2),
    ],
)
def test_log_probability_entropy_and_mode_equal_torchs(family, reference, count):
    parameters = [torch.rand(4, 4, 4) + 0.1 for _ in range(count)]
    distribution = reference(*parameters)
    action = distribution.sample()
    expected = distribution.log_prob(action), distribution.entropy()
    torch.testing.assert_close(family.log_prob_and_entropy(action, *parameters), expected)
    assert (family.mode(*parameters) == distribution.mode).all()


def test_a_masked_choice_leaves_entropy_and_gradients_finite():
    logits = torch.tensor([[0.0, 0.0, -torch.inf]], requires_grad=True)
    _, entropy = CATEGORICAL.log_prob_and_entropy(torch.tensor([0]), logits)
    entropy.sum().backward()
    assert entropy.item() == pytest.approx(0.693147)
    assert logits.grad.isfinite().all()


def test_actions_of_the_wrong_shape_are_never_broadcast():
    with pytest.raises(ValueError, match=r"need shape \[4\]"):
        CATEGORICAL.log_prob_and_entropy(torch.zeros(4, 1), torch.zeros(4, 4))
    with pytest.raises(ValueError, match="means have"):
        GAUSSIAN.log_prob_and_entropy(torch.zeros(4), torch.zeros(4, 1), torch.ones(4, 1))
