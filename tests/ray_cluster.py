"""A Ray cluster on this machine that cannot reach, or be reached by, any other."""

import contextlib
import os
import socket
import tempfile
from pathlib import Path
from unittest import mock

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "isolated"]


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and "RLKIT_TEST_RAY" in os.environ


@contextlib.contextmanager
def ray_cluster(cpus=1):
    """Yield a cluster with a head node. Starting one looks for routes and cloud metadata."""
    assert is_isolated()
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with mock.patch.dict(os.environ, HOME=home, RAY_TMPDIR=home):
            import ray
            from ray.cluster_utils import Cluster

            assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
            assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
            quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
            head = {"include_dashboard": False, "_system_config": quick, **node(cpus)}
            cluster = Cluster(initialize_head=True, head_node_args=head)
            try:
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()


def node(cpus):
    return {"num_cpus": cpus, "object_store_memory": 80 * 2**20}


# Ray reads these when it is imported, which TorchRL does.
ENVIRONMENT = {
    "RLKIT_TEST_RAY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
