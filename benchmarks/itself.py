"""strop against itself, which shows what the method resolves."""

import tempfile

from figures import THREADS, publish_with_machine, strop_bench, table
from suite import TITLES, ratio_text

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        flags = "--against", "strop", "--threads", THREADS, "--work-dir", folder
        models = strop_bench("itself", "resnet18", "mobilenet_v2", "lstm", *flags)["models"]
    ratios = [ratio_text(model["engines"][0]).replace("*", "") for model in models]
    publish_with_machine("itself", table([TITLES[model["model"]] for model in models], [ratios]))
