"""All that strop uses of PyTorch's private and experimental interfaces. A new PyTorch breaks these first.

The benchmark's own processes import it too, so it changes nothing in PyTorch until it is asked to.
"""

# ruff: noqa: F403
from strop._torch.private.dynamo import *
from strop._torch.private.names import *
from strop._torch.private.operators import *
from strop._torch.private.peers import *
from strop._torch.private.tensors import *
from strop._torch.private.tracing import *
