import gc

import pytest
import torch
from hypothesis import settings

from tests.ray_cluster import is_isolated, ray_cluster

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    """Outside a network namespace, tests/test_ray.py runs the Ray tests inside one."""
    if not is_isolated():
        items[:] = [item for item in items if not item.get_closest_marker("ray")]


@pytest.fixture(scope="session")
def cluster():
    with ray_cluster() as started:
        yield started


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def seeded_and_single_threaded(request):
    if "compil" in request.node.name or request.node.get_closest_marker("cuda"):
        # A stock SerialEnv changes the thread count when it is collected, and Dynamo fails if
        # that happens while it traces.
        gc.collect()
    torch.manual_seed(0)
    torch.set_num_threads(1)
