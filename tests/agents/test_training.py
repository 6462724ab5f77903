"""What the trainer stores, and the targets that it makes of it."""

import gc
import math

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from torch.testing import assert_close
from toys import AGENTS, Counter, Fails, Noise, collected, same_weights, tiny, vectorised

from reconmem import MemoryPPO, make_env
from reconmem.agents.models.base import OUTPUT
from reconmem.agents.settings import PPOSettings
from reconmem.agents.training import pace
from reconmem.agents.training.losses import ppo_loss, replay, step_log_prob
from reconmem.agents.training.optimizer import policy_optimizer
from reconmem.agents.training.rollout import actor_lambda
from reconmem.agents.training.withholding import Withholding
from reconmem.envs.wrappers.stagger import Stagger
from reconmem.errors import InputError
from reconmem.muon import orthogonalised


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("window", [3, 7, 16])
def test_replay_reproduces_what_was_collected(agent, window):
    env = vectorised(*(Noise(spaces.Box(0, 255, (12, 12, 3), np.uint8), length=length) for length in (2, 5, 11)))
    model = tiny(env, agent, n_steps=7, gradient_window=window, learning_rate=0.01).learn(2 * 21)
    replayed = 0
    for batch in collected(model).minibatches(8, model.generator):
        decision, real = replay(model.policy, batch), batch.weights > 0
        log_prob = step_log_prob(model.policy, decision, batch.steps.actions)
        assert_close(log_prob[real], batch.steps.log_prob[real], atol=1e-5, rtol=0)
        assert_close(decision.value[real], batch.steps.value[real], atol=1e-5, rtol=0)
        replayed += real.sum()
    assert replayed == 21


class CountsWhatItSaw(torch.nn.Module):
    """A critic that reads its answer from working memory, so an extra write would show."""

    deviation = torch.tensor(1.0)

    def __init__(self, agent):
        super().__init__()
        step = agent.step

        def counting_step(*args):
            thought, state = step(*args)
            self.seen = (state.working.ages > 0).sum(1).float()
            return thought, state

        agent.step = counting_step

    def forward(self, outlook, elapsed):
        return self.seen.expand(outlook.shape[:-1])

    def fit_time(self, *args):
        pass

    rescale = fit_time


@pytest.mark.parametrize(("truncates", "bootstrap", "target"), [(True, True, 4.6), (False, True, 1), (True, False, 1)])
def test_the_last_target_of_an_episode(truncates, bootstrap, target):
    """The state after a truncation is valued at 4."""
    model = tiny(Counter(3, truncates), n_steps=5, gamma=0.9, gae_lambda=1, bootstrap_truncation=bootstrap)
    model.policy.critic = CountsWhatItSaw(model.policy.agent)
    rollout = model.learn(10).rollout_buffer  # the second rollout begins on an episode's third step
    assert rollout.steps.value.flatten().tolist() == [3, 1, 2, 3, 1]
    expected = [target, 1.9 + 0.81 * target, 1 + 0.9 * target, target, 1 + 0.9 * 2]
    assert rollout.returns.flatten().tolist() == pytest.approx(expected)


def test_a_truncated_episode_is_bootstrapped_from_its_last_observation():
    model = tiny(Counter(3, truncates=True), "mlp", n_steps=3, gamma=0.9)
    model.policy.critic.forward = lambda outlook, elapsed: 10.0 - elapsed
    assert collected(model).returns[2].item() == pytest.approx(1 + 0.9 * 7)


@pytest.mark.parametrize(
    ("other", "ceiling"),
    [(Counter(2), 10), (Counter(4), 1)],
    ids=["running out of time is best", "finishing is best"],
)
def test_what_a_truncated_episode_had_coming_is_limited_by_real_rewards(other, ceiling):
    """Each step pays 1, and the critic expects 50."""
    model = tiny(vectorised(Counter(3, truncates=True), other), "mlp", n_steps=4, gamma=0.9)
    model.policy.critic.forward = lambda outlook, elapsed: torch.full(elapsed.shape, 50.0)
    assert collected(model).returns[2, 0].item() == pytest.approx(1 + 0.9 * ceiling)


def test_the_actor_looks_less_far_ahead_only_where_most_steps_are_surprised_by_their_own_reward():
    noise, other = torch.randn(2, 16, 256)
    rare = noise.sign() * (other > 2.5)
    assert actor_lambda(noise.sign(), rewards=noise.sign()) == pytest.approx(0, abs=1e-4)
    for errors, rewards in ((noise, other), (noise, 0 * noise), (rare, rare), (0 * noise, 0 * noise)):
        assert actor_lambda(errors, rewards) == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("reward", [0.005, -1.0])
def test_it_looks_furthest_where_every_step_is_paid_alike(reward):
    assert actor_lambda(torch.randn(16, 8), torch.full((16, 8), reward)) == 0.95


def test_the_divergence_is_seen_late_in_a_run_with_few_copies():
    """It is 0 on a rollout's first minibatch, so one minibatch alone would never slow the steps."""
    model = tiny(vectorised(*(Noise() for _ in range(64))), "mlp", n_steps=16).learn(1)
    model.num_timesteps = 10**6
    model.learn(1, reset_num_timesteps=False)
    assert model.logger.name_to_value["train/approx_kl"] > 1e-7


def test_the_critic_looks_further_ahead_than_the_actor():
    """Each step's error is 1, since nothing has been learned."""
    rollout = collected(tiny(Counter(3), "mlp", n_steps=3, gamma=1, gae_lambda=0.5))
    assert rollout.advantages.flatten().tolist() == [1.75, 1.5, 1]
    assert rollout.returns.flatten().tolist() == pytest.approx([1 + 0.95 + 0.95**2, 1.95, 1])


def test_a_costly_read_that_earns_nothing_is_given_up_and_no_return_includes_the_cost():
    model = tiny(Noise(), n_steps=32, learning_rate=0.02, operation_cost=1).learn(640)
    assert (model.rollout_buffer.steps.operations != OUTPUT).float().mean() < 0.3
    assert {episode["r"] for episode in tiny(Counter(1), operation_cost=1).learn(16).ep_info_buffer} == {1}


def test_the_clipped_objective_by_hand():
    model = tiny(Counter(), "mlp", n_steps=4, learning_rate=0).learn(4)
    (batch,) = model.rollout_buffer.minibatches(4, None)
    ratios, advantages = torch.tensor([[[2], [2], [0.5], [0.5]], [[1], [-1], [1], [-1]]])
    batch = batch._replace(
        steps=batch.steps._replace(log_prob=batch.steps.log_prob - ratios.log()), advantages=advantages
    )
    _, parts = ppo_loss(model.policy, batch, PPOSettings(clip_range=0.2), model.pace, steps=0)
    assert parts["policy_gradient_loss"] == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4)
    assert parts["clip_fraction"] == 1


@pytest.mark.parametrize(
    ("vector_class", "wrapped"), [(SyncVectorEnv, False), (SyncVectorEnv, True), (AsyncVectorEnv, False)]
)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_environments_store_no_invented_transition(vector_class, mode, wrapped):
    env = vector_class([lambda: Counter(2), lambda: Counter(3, truncates=True)], autoreset_mode=mode)
    model = tiny(VectorWrapper(env) if wrapped else env, n_steps=8, gradient_window=1).learn(16)
    rollout = model.rollout_buffer
    observed = torch.tensor(np.array([step["observation"] for step in rollout.observations])).squeeze(2)
    real = rollout.steps.real
    assert observed[real[:, 0], 0][:4].tolist() == [0, 1, 0, 1]
    assert observed[real[:, 1], 1][:6].tolist() == [0, 1, 2, 0, 1, 2]
    assert torch.equal(rollout.steps.situation.elapsed[real], observed[real].long())  # so memory starts afresh
    assert rollout.steps.reward[real].eq(1).all()
    assert sum((batch.weights > 0).sum() for batch in rollout.minibatches(4, None)) == real.sum()
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(2, 2), (3, 3)}
    assert evaluate_policy(model, model.get_env(), n_eval_episodes=4)[0] == 2.5
    env.close()


@pytest.mark.parametrize(
    ("env_id", "mode"),
    [("CartPole-v1", "vector_entry_point"), ("MiniGrid-MemoryS7-v0", "sync"), ("Blackjack-v1", "sync")],
)
def test_gymnasiums_own_vector_environments_train(env_id, mode):
    model = tiny(gym.make_vec(env_id, 3, mode), n_steps=100, gradient_window=10).learn(900)
    assert model.ep_info_buffer


@pytest.mark.parametrize(("window", "reaches"), [(32, True), (8, False)])
def test_the_gradient_window_decides_how_far_back_a_loss_reaches(window, reaches):
    model = tiny(Counter(length=32), "lstm", n_steps=32, gradient_window=window).learn(32)
    (batch,) = model.rollout_buffer.minibatches(32, None)
    situation = batch.steps.situation
    situation.percept.embedding.requires_grad_()
    replay(model.policy, batch).thought.conclusion[situation.elapsed == 20].sum().backward()
    assert situation.percept.embedding.grad[situation.elapsed == 0].any() == reaches


@pytest.mark.parametrize("part", ["observation", "reward"])
def test_a_nan_names_the_environment_and_step_and_spares_the_checkpoint(part):
    failing = Fails(part, at=37)
    model = tiny(vectorised(Counter(), failing)).learn(0)
    failing.armed = True
    with pytest.raises(InputError, match=f"environment 1 gave a NaN or infinite '{part}' on step 37"):
        model.learn(1000, CheckpointCallback(save_freq=1, save_path="."))
    assert all(weight.isfinite().all() for weight in MemoryPPO.load("rl_model_72_steps").policy.parameters())


def test_the_seed_decides_the_weights():
    first, again, other = (tiny("reconmem/CuedRecall-v0", seed=seed).learn(64) for seed in (1, 1, 2))
    assert same_weights(first, again)
    assert not same_weights(first, other)


def test_learning_slows_once_the_advantages_have_shrunk():
    tempo = pace.Pace(recent=1, peak=1)
    assert (tempo.advantage_unit(0.5), tempo.stake) == (0.5, 1)
    assert (tempo.advantage_unit(0.03), tempo.stake) == pytest.approx((0.3, 0.1), rel=0.01)


def test_one_freak_reward_does_not_stop_learning():
    tempo = pace.Pace(recent=1, peak=1)
    for deviation in (1e6, 1):
        tempo.advantage_unit(deviation)
    assert tempo.stake == 1


def test_a_new_run_forgets_the_pace_of_the_last_task():
    model = tiny(Scaled(Noise(), 1e6)).learn(32)
    model.set_env(Noise())
    assert model.learn(8).pace.stake == 1


def test_a_longer_run_passes_through_the_weights_of_a_shorter_one():
    assert same_weights(tiny(Noise()).learn(64), tiny(Noise()).learn(32).learn(32, reset_num_timesteps=False))


def test_a_time_limit_ends_the_run_and_drives_the_schedules():
    remaining = []
    model = tiny(Noise(), learning_rate=lambda left: remaining.append(left) or 1e-3).learn(0)
    model.learn(10**12, minutes=0.02)
    assert model.seconds >= 1.2
    assert remaining[-1] < 0.9


@pytest.mark.parametrize("length", [1, 100_000])
def test_memory_stays_flat_over_many_episodes_and_over_a_long_one(length):
    def held():
        """Bytes in all live tensors, and in the environments and their records."""
        gc.collect()
        tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor and not each.is_meta)
        return sum(tensor.nbytes for tensor in tensors), len(cloudpickle.dumps((model.env, model.ep_info_buffer)))

    model = tiny(
        vectorised(*(Counter(length) for _ in range(8))),
        policy_kwargs={"working_capacity": 8},
        n_steps=32,
        gradient_window=8,
    ).learn(512)
    before = held()
    model.learn(2048, reset_num_timesteps=False)
    assert held() == pytest.approx(before, rel=0.02)


class Scaled(gym.RewardWrapper):
    def __init__(self, env, scale):
        super().__init__(env)
        self.scale = scale

    def reward(self, reward):
        return reward * self.scale


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    extremes=st.fixed_dictionaries(
        {},
        optional={
            "n_steps": st.sampled_from([1, 3]),
            "batch_size": st.sampled_from([1, 2]),
            "gradient_window": st.sampled_from([1, 100]),
            "learning_rate": st.sampled_from([0, 1]),
            "gamma": st.sampled_from([0, 1]),
            "gae_lambda": st.sampled_from([0, 1]),
            "clip_range": st.sampled_from([0, 1000]),
            "clip_range_vf": st.sampled_from([0, 1]),
            "ent_coef": st.sampled_from([0, 1000]),
            "max_grad_norm": st.sampled_from([0, 1e30]),
            "normalize_advantage": st.booleans(),
            "pretrain_steps": st.just(1),
            "pretrain_updates": st.just(0),
            "operation_cost": st.sampled_from([0, 1000]),
        },
    ),
    action_space=st.sampled_from([spaces.Discrete(1), spaces.Discrete(3), spaces.Box(-math.inf, math.inf, (2,))]),
    reward_scale=st.sampled_from([0, 1e-9, 1e9]),
)
def test_no_accepted_setting_gives_nan_weights(extremes, action_space, reward_scale):
    model = tiny(Scaled(Noise(action_space=action_space), reward_scale), **extremes).learn(24)
    assert all(tensor.isfinite().all() for tensor in model.policy.state_dict().values())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learning_rate": math.nan}, "learning_rate must be a number from 0 to 1"),
        ({"gamma": 1.5}, "gamma must be"),
        ({"n_epochs": 2.5}, "n_epochs must be a whole number"),
        ({"learning_rat": 0.1}, "unknown setting 'learning_rat'; the nearest is 'learning_rate'"),
        ({"policy_kwargs": {"widht": 3}}, "the nearest is 'width'"),
        ({"routine": ["look"]}, "routine is no longer a setting: .*`without`"),
        ({"policy_kwargs": {"tallies": True}}, "tallies is no longer a setting"),
        ({"device": "mps"}, "cannot use device 'mps': reconmem runs on cpu and cuda"),
        ({"use_sde": True}, "use_sde is not supported"),
        ({"device": "gpu"}, "cannot use device 'gpu'"),
        ({"n_envs": 10**7}, "n_envs must be a whole number from 1 to 10,000"),
        (
            {"policy_kwargs": {"reconstructive_capacity": 10**9, "vector_features": 8}},
            r"at least [\d,.]+ GiB.*lower .*reconstructive_capacity",
        ),
        ({"policy_kwargs": {"width": 10**6}}, "GiB.*lower width"),
        ({"n_steps": 10**11, "gradient_window": 10**4}, "GiB.*lower n_envs, n_steps"),
    ],
)
def test_bad_settings_are_refused_by_name(keywords, message):
    with pytest.raises(InputError, match=message):
        tiny("reconmem/TMaze-v0", **keywords)


def test_staggering_cuts_the_second_episode_only_and_does_not_report_it():
    env, cuts = Stagger(make_env(Counter(length=50))), set()
    for seed in range(30):
        endings = []
        for number in range(4):
            env.reset(seed=seed if number == 0 else None)
            while not any((step := env.step(0))[2:4]):
                pass
            endings.append((int(step[0][0]), "episode" in step[4]))
        length, reported = endings.pop(1)
        assert endings == [(50, True)] * 3
        assert reported == (length == 50)
        cuts.add(length)
    assert len(cuts) > 15


def test_a_rollout_is_whole_windows():
    assert [PPOSettings().rollout_length(n_envs) for n_envs in (1, 20, 64, 256)] == [1024, 64, 16, 16]
    assert PPOSettings(n_steps=5).rollout_length(64) == 5


@pytest.mark.parametrize(
    ("env", "agent", "network", "training", "message"),
    [
        ("CuedRecall", "reconstructive", {"encoder_depth": 2}, {}, "encoder_depth .* a pretrained encoder"),
        ("CuedRecall", "reconstructive", {"bits": 2}, {}, "bits .* consolidate_after"),
        ("CuedRecall", "reconstructive", {"without": ["reconstructive"], "recalled": 1}, {}, "recalled .* `without`"),
        ("CuedRecall", "lstm", {"key": "dense"}, {}, "key .* the agent reconstructive"),
        ("TMaze", "reconstructive", {"ntm_rows": 4}, {}, "ntm_rows .* the agent ntm or ntm1"),
        ("TMaze", "reconstructive", {"keeps_layout": True}, {}, "keeps_layout .* a picture"),
        ("TMaze", "reconstructive", {}, {"pretrain_updates": 9}, "pretrain_updates .* a learned encoder"),
        ("TMaze", "mlp", {}, {"operation_cost": 1}, "operation_cost .* the agent reconstructive"),
    ],
)
def test_a_setting_that_can_have_no_effect_is_refused(env, agent, network, training, message):
    with pytest.raises(InputError, match=message):
        tiny(f"reconmem/{env}-v0", agent, network, **training)


def test_muon_keeps_a_matrixs_directions_and_evens_out_their_sizes():
    left, right = (torch.linalg.qr(torch.randn(rows, 3))[0] for rows in (9, 5))
    result = left.T @ orthogonalised(left * torch.tensor([50, 5, 0.5]) @ right.T) @ right
    assert torch.allclose(result, result.diag().diag(), atol=1e-4)
    assert ((result.diag() - 1).abs() < 0.35).all()


@pytest.mark.parametrize("muon", [False, True])
def test_only_muon_gives_a_faint_direction_a_full_step(muon):
    layer = torch.nn.Linear(5, 5)
    optimizer, before = policy_optimizer(layer, muon), layer.weight.detach().clone()
    layer.weight.grad = torch.ones(5, 5) + 0.1 * torch.eye(5)
    optimizer.step()
    sizes = torch.linalg.svdvals(layer.weight.detach() - before)
    assert (sizes[-1] > sizes[0] / 2) == muon


def test_pretraining_plays_on_to_what_comes_late_in_an_episode():
    """`Counter` observes the step, and 16 samples from 2 copies would end at 7."""
    branch = (
        tiny(vectorised(Counter(101), Counter(101)), policy_kwargs={"vector_features": 4})
        .learn(1)
        .policy.agent.encoder.branches[0]
    )
    assert (branch.centre.item(), branch.spread.item()) == (50, 50)


@pytest.mark.parametrize(("handicap", "matters"), [(0, False), (0.2, True)])
def test_progress_alone_does_not_make_rewards_seem_needed(handicap, matters):
    withholding = Withholding()
    for episode in range(6000):
        withheld = episode % 4 == 0
        withholding.add(min(episode / 3000, 1) - handicap * withheld, withheld)
    assert withholding.matters == matters
