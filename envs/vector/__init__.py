"""Many environments behind Stable-Baselines3's `VecEnv`."""
