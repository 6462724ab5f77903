"""Text: hear who went where, in plain sentences, then say where one of them is now."""

import string

import gymnasium as gym

PEOPLE, ROOMS = ["Ada", "Bo", "Cy"], ["attic", "cellar", "garden", "kitchen"]


class Whereabouts(gym.Env):
    """After `moves` sentences comes a question. The right room pays 1, and a guess gets 0.25."""

    observation_space = gym.spaces.Text(24, charset=string.ascii_letters + " .?")
    action_space = gym.spaces.Discrete(len(ROOMS))

    def __init__(self, moves=4):
        self.moves = moves

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        story = self.np_random.integers([len(PEOPLE), len(ROOMS)], size=(self.moves, 2)).tolist()
        asked, _ = story[self.np_random.integers(self.moves)]
        self.answer = dict(story)[asked]
        self.lines = [f"{PEOPLE[person]} went to the {ROOMS[room]}." for person, room in story]
        self.lines += [f"Where is {PEOPLE[asked]}?", "Done."]
        return self.lines.pop(0), {}

    def step(self, action):
        done = len(self.lines) == 1
        return self.lines.pop(0), float(done and action == self.answer), done, False, {}


gym.register("Whereabouts-v0", entry_point=Whereabouts, reward_threshold=0.98)
