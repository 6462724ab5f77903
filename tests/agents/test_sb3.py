"""The habits of Stable-Baselines3's users."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common import env_util
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from toys import Counter, Noise, collected, events, play, same_weights, tiny, vectorised

from reconmem import MemoryPPO, make_env, make_vec_env
from reconmem.scripts.cli import dispatch


@pytest.mark.parametrize("env_id", ["reconmem/CuedRecall-v0", "MiniGrid-Empty-5x5-v0", "Blackjack-v1"])
def test_an_evaluation_callback_works_and_changes_no_weight(env_id):
    callback = EvalCallback(
        make_env(env_id), n_eval_episodes=1, eval_freq=5, best_model_save_path="best", deterministic=False, verbose=0
    )
    watched, alone = (tiny(env_id).learn(32, each) for each in (callback, None))
    assert same_weights(watched, alone)
    assert MemoryPPO.load("best/best_model").num_timesteps in (10, 20, 30)


def test_deterministic_actions_repeat_and_sampled_ones_do_not():
    model, env = tiny(Noise()).learn(8), Noise()
    assert play(model, env, 30) == play(model, env, 30)
    assert play(model, env, 30, deterministic=False) != play(model, env, 30, deterministic=False)


def test_evaluate_policy_and_monitor():
    model = tiny(Monitor(Counter(4), "log/train")).learn(16)
    assert evaluate_policy(model, vectorised(Counter(3), Counter(5)), n_eval_episodes=4) == (4, 1)
    assert [row.split(",")[0] for row in Path("log/train.monitor.csv").read_text().splitlines()[1:4]] == [
        "r",
        "4.0",
        "4.0",
    ]


def test_checkpoint_and_stopping_callbacks():
    model = tiny(Counter(5)).learn(1000, [CheckpointCallback(10, "saved"), StopTrainingOnMaxEpisodes(4)])
    assert model.num_timesteps == 20
    assert sorted(MemoryPPO.load(path).num_timesteps for path in Path("saved").iterdir()) == [10, 20]
    assert model.learn(8, reset_num_timesteps=False).num_timesteps == 28


def test_callbacks_find_the_usual_locals():
    class Reader(BaseCallback):
        def _on_step(self):
            names = ["actions", "rewards", "dones", "infos", "new_obs", "values", "log_probs"]
            self.sizes = {len(self.locals[name]) for name in names}
            return True

    tiny("CartPole-v1", n_envs=3).learn(8, reader := Reader())
    assert reader.sizes == {3}


def test_subprocess_environments_include_those_that_the_user_registered(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Local-v0", gym.envs.registration.EnvSpec("Local-v0", lambda length: Counter(length))
    )
    env = make_vec_env("Local-v0", 2, {"length": 3}, SubprocVecEnv)
    assert {episode["r"] for episode in tiny(env).learn(16).ep_info_buffer} == {3}
    env.close()


def test_sb3s_own_factory_and_wrappers():
    env = VecFrameStack(env_util.make_vec_env("CartPole-v1", 2, env_kwargs={"max_episode_steps": 5}), 3)
    assert evaluate_policy(tiny(env).learn(32), env)[0] == 5


def test_schedules_and_the_progress_bar(capsys):
    model = tiny(
        Noise(), learning_rate=lambda left: left / 100, clip_range=lambda left: left / 2, tensorboard_log="runs"
    )
    model.learn(32, progress_bar=True)
    curves = events("runs/MemoryPPO_1")
    assert [point.value for point in curves.Scalars("train/learning_rate")] == pytest.approx([0.0075, 0.005, 0.0025])
    assert [point.value for point in curves.Scalars("train/clip_range")] == [0.375, 0.25, 0.125]
    assert "32/32" in capsys.readouterr().out


def test_verbose_prints_the_memory_figures(capsys):
    tiny("reconmem/CuedRecall-v0", verbose=1).learn(32)
    assert "reconstructive_read_entropy" in capsys.readouterr().out


def test_annealing_starts_half_way():
    tiny(Noise(), learning_rate=0.01, anneal=True, tensorboard_log="runs").learn(32)
    rates = [point.value for point in events("runs/MemoryPPO_1").Scalars("train/learning_rate")]
    assert rates == pytest.approx([0.01, 0.01, 0.0055])


def test_recurrent_ppos_keywords():
    with pytest.warns(UserWarning, match="enable_critic_lstm .* no effect"):
        model = MemoryPPO(
            policy="lstm", env="CartPole-v1", learning_rate=3e-4, n_steps=4, batch_size=128, n_epochs=3, gamma=0.9,
            gae_lambda=0.95, clip_range=0.2, clip_range_vf=0.5, normalize_advantage=True, ent_coef=0.0, vf_coef=0.5,
            max_grad_norm=0.5, use_sde=False, sde_sample_freq=-1, target_kl=None, stats_window_size=10,
            tensorboard_log=None, policy_kwargs={"lstm_hidden_size": 12, "enable_critic_lstm": False}, verbose=0,
            seed=1, device="cpu", n_envs=64, pretrain_steps=64,
        )  # fmt: skip
    assert model.policy.agent.controller.width == 12
    assert model.learn(256)._n_updates == 3 * 256 // 128


def test_settings_can_be_changed_as_attributes():
    changed, built = (
        tiny(Noise(), ent_coef=0.05),
        tiny(Noise(), ent_coef=0.1, gamma=0.5, n_epochs=3, learning_rate=lambda _: 0.01),
    )
    changed.ent_coef *= 2
    changed.gamma, changed.n_epochs, changed.learning_rate = 0.5, 3, lambda _: 0.01
    assert same_weights(changed.learn(16), built.learn(16))


def test_recurrent_ppos_policy_name_says_what_to_use():
    with pytest.raises(ValueError, match="in place of 'MlpLstmPolicy', name an agent: reconstructive, lstm"):
        MemoryPPO("MlpLstmPolicy", "CartPole-v1")


def test_target_kl_leaves_a_rollout_early():
    updates = [tiny(Noise(), n_epochs=9, learning_rate=0.1, target_kl=kl).learn(8)._n_updates for kl in (1e-6, None)]
    assert updates == [1, 9]


@pytest.mark.parametrize(
    "space",
    [spaces.Box(50, 90, (3,)), spaces.Dict(picture=spaces.Box(0, 255, (6, 6, 3), np.uint8), x=spaces.Box(5, 9, (2,)))],
)
@pytest.mark.parametrize("loaded_with", [None, "bare", "normalised"])
def test_vec_normalize_statistics_travel_in_the_checkpoint(space, loaded_with):
    env = VecNormalize(vectorised(Noise(space), Noise(space)), clip_obs=5)
    tiny(env).learn(32).save("model")
    given = loaded_with and vectorised(Noise(space))
    model = MemoryPPO.load("model", VecNormalize(given, clip_obs=5) if loaded_with == "normalised" else given)
    restored, observation = model.get_vec_normalize_env(), space.sample()
    np.testing.assert_equal(restored.normalize_obs(observation), env.normalize_obs(observation))
    assert restored.normalize_reward(np.ones(1)) == env.normalize_reward(np.ones(1))
    if given:
        model.learn(8)
        assert restored.ret_rms.count == pytest.approx(env.ret_rms.count + 8)


def test_eval_applies_the_saved_normalisation_and_reports_raw_returns(capsys, monkeypatch):
    monkeypatch.setitem(gym.registry, "Counter-v0", gym.envs.registration.EnvSpec("Counter-v0", Counter))
    env = VecNormalize(vectorised(Counter()))
    tiny(env).learn(16).save("model")
    seen, perceive = [], MemoryPPO.load("model").policy.__class__.perceive
    monkeypatch.setattr(
        "reconmem.agents.policy.MemoryPolicy.perceive",
        lambda policy, batch, *rest: seen.append(batch["observation"].item()) or perceive(policy, batch, *rest),
    )
    dispatch(["eval", "model.zip", "--env", "Counter-v0", "--episodes", "1"])
    assert seen == env.normalize_obs(np.float32([[0], [1]])).ravel().tolist()
    assert "Mean return   2.000" in capsys.readouterr().out


def test_an_assessment_holds_what_training_saw_on_the_same_steps():
    model = tiny(Noise(length=8), n_steps=8).learn(32)
    model._collector.withheld[:] = False
    rollout, state, reward = collected(model), None, 0
    for time, batch in enumerate(rollout.observations):
        step = model.assess(batch["observation"][0], state, deterministic=True, reward=reward)
        assert step.value == pytest.approx(rollout.steps.value[time, 0].item(), abs=1e-5)
        assert (
            step.action
            == step.distribution.probs.argmax()
            == model.predict(batch["observation"][0], state, None, True, reward)[0]
        )
        assert step.operations in (["working", "output"], ["output"])
        state, reward = (
            model.policy.feed_back(rollout.steps.actions[time], step.state),
            rollout.steps.reward[time].item(),
        )


def test_an_assessment_of_a_batch_of_continuous_actions():
    step = tiny(Noise(action_space=gym.spaces.Box(-1, 1, (2,))), "lstm").assess(np.zeros((4, 3)))
    assert (step.distribution.mean.shape, step.value.shape, step.operations) == ((4, 2), (4,), [["output"]] * 4)
