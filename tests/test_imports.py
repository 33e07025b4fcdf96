import subprocess
import sys

CHECK = """
import sys, torch, torchrl.envs
def state():
    return torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()
before, loaded = state(), set(sys.modules)
import rlkit_plugins.transforms
assert state() == before
print(sorted({name.split(".")[0] for name in set(sys.modules) - loaded} - {"torchrl"}))
"""


def test_importing_the_transforms_loads_nothing_heavy_and_changes_no_global_state():
    result = subprocess.run(
        [sys.executable, "-c", CHECK], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "['rlkit_plugins']"
