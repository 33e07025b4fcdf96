"""``FastVmasEnv`` and its parts. Nothing here imports VMAS until an env is built."""
