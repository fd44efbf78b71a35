"""A Ray cluster of one-core nodes with a job server. It writes its addresses.

Each line of its input adds a node, and it ends with its input.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from ray.cluster_utils import Cluster

if __name__ == "__main__":
    node = {"num_cpus": 1, "object_store_memory": 200 * 2**20, "dashboard_agent_listen_port": 0}
    cluster = Cluster()
    try:
        head = cluster.add_node(**node, include_dashboard=True, dashboard_port=0)
        for number in range(1, int(sys.argv[2])):
            # Or they would unpack a job's files over each other.
            cluster.add_node(**node, runtime_env_dir_name=f"node_{number}_runtime_resources")
        Path(sys.argv[1]).write_text(json.dumps({"ray": cluster.address, "jobs": f"http://{head.webui_url}"}))
        for number, _ in enumerate(sys.stdin):
            cluster.add_node(**node, runtime_env_dir_name=f"later_node_{number}_runtime_resources")
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
