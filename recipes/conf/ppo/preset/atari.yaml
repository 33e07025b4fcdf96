# @package _global_
# The usual PPO settings for Atari, without sticky actions. env.id picks the game.
env:
  id: ALE/Breakout-v5
  options:
    repeat_action_probability: 0.0
clip_value: 0.1
