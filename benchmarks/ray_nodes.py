"""The Ray cluster of `loopback.start_ray`. It prints its address, and lasts until its input ends."""

import socket
import sys
import time

from loopback import RAY_CLIENT_PORT
from ray.cluster_utils import Cluster

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Ray listens on every interface, so this runs only where loopback is the only one")

cluster = Cluster()
small = {"object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
cluster.add_node(num_cpus=1, include_dashboard=False, ray_client_server_port=RAY_CLIENT_PORT, **small)
nodes = []
for keys in sys.argv[1:]:
    resources = dict.fromkeys(keys.split(","), 1)
    nodes.append(cluster.add_node(num_cpus=0, num_gpus=resources.pop("GPU", 0), resources=resources, **small))
for _ in range(600):
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", RAY_CLIENT_PORT)) == 0:
            break
    time.sleep(0.1)
print(cluster.address, flush=True)
for number in sys.stdin:
    cluster.remove_node(nodes[int(number)], allow_graceful=False)
cluster.shutdown()
