"""The fusion microbenchmarks at their usual sizes, untuned."""

import statistics

from figures import THREADS, publish_with_machine, strop_bench, table

ENGINES = ("strop", "eager", "inductor")


def row(name, own, eager, inductor):
    ratios = [f"{peer['us'] / own['us']:.2f}×" if peer["us"] else "-" for peer in (eager, inductor)]
    rate = f"{own['gflops']:.0f} GFLOP/s" if own["bound"] == "compute" else f"{own['sol']:.0f} GB/s"
    title = f"`{name}`" + ", with a fallback" * bool(own["fallback"])
    return [title, f"{own['us']:.0f}", rate, f"{own['share_of_peak']:.0%} of {own['bound']}", *ratios]


def show(results):
    cases = {}
    for result in results:
        cases.setdefault(result["name"], []).append(result)
    timed = [case for case in cases.values() if all(result["us"] for result in case)]
    means = [statistics.geometric_mean(case[peer]["us"] / case[0]["us"] for case in timed) for peer in (1, 2)]
    rows = [row(name, *case) for name, case in cases.items()]
    rows.append([f"Geometric mean of {len(timed)}", "", "", "", *(f"**{mean:.2f}×**" for mean in means)])
    header = ["Case", "strop, µs", "Rate", "Share of the peak", "Against eager", "Against Inductor"]
    publish_with_machine("kernels", table(header, rows))


if __name__ == "__main__":
    show(strop_bench("kernels", "kernels", "--device", f"cpu{THREADS}", "--engine", ",".join(ENGINES)))
