"""What the multi-agent DQN recipe adds to a run."""
