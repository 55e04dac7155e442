"""The fusion microbenchmarks at their usual sizes, untuned."""

import statistics

from figures import THREADS, publish_with_machine, strop_bench, table

ENGINES = ("strop", "eager", "inductor")


def rate_of(result):
    return result["gflops"] if result["bound"] == "compute" else result["sol"]


def row(name, own, eager, inductor):
    ratios = [f"{peer['us'] / own['us']:.2f}×" if peer["us"] else "-" for peer in (eager, inductor)]
    rate = f"{rate_of(own):.1f} {'GFLOP/s' if own['bound'] == 'compute' else 'GB/s'}"
    title = f"`{name}`" + ", with a fallback" * bool(own["fallback"])
    return [
        title,
        f"{own['us']:.0f}",
        rate,
        f"{own['share_of_peak']:.0%} of {own['bound']}",
        *ratios,
    ]


def show(results):
    cases = {}
    for result in results:
        cases.setdefault(result["name"], []).append(result)
    timed = [case for case in cases.values() if all(result["us"] for result in case)]
    means = [statistics.geometric_mean(case[peer]["us"] / case[0]["us"] for case in timed) for peer in (1, 2)]
    peaks = {}
    for result in (result for result in results if result["us"]):
        peaks.setdefault(result["bound"], []).append(rate_of(result) / result["share_of_peak"])
    rows = [row(name, *case) for name, case in cases.items()]
    rows.append([f"Geometric mean of {len(timed)}", "", "", "", *(f"**{mean:.2f}×**" for mean in means)])
    header = ["Case", "strop, µs", "Rate", "Share of the peak", "Against eager", "Against Inductor"]
    used = ", ".join(f"{bound} {min(seen):.0f} to {max(seen):.0f}" for bound, seen in peaks.items())
    publish_with_machine("kernels", f"{table(header, rows)}\n\nThe peaks, in GB/s or GFLOP/s: {used}.")


if __name__ == "__main__":
    show(strop_bench("kernels", "kernels", "--device", f"cpu{THREADS}", "--engine", ",".join(ENGINES)))
