# @package _global_
# The usual A2C settings for Atari, without sticky actions. env.id picks the game.
env:
  id: ALE/Breakout-v5
  options:
    repeat_action_probability: 0.0
value_coeff: 0.25
