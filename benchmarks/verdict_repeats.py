"""How often the verdict is right in the namespace lab. As root: python -m benchmarks.verdict_repeats [MBIT...]"""

import sys
import tempfile
from pathlib import Path

from tests.lab.cluster import SMALL_EP, Cluster


def kept_ratio(result):
    two, four = (run["wire_gbytes_per_s"] for run in result["runs"] if run["phase"] == "dispatch_bf16")
    return four / two


def is_right(result, expected, hosts):
    named = [sorted(finding.get("groups", [])) for finding in result["findings"] if finding["severity"] != "info"]
    return result["verdict"] == expected and named == ([[hosts[:2], hosts[2:]]] if expected == "collapse" else [])


def main(uplinks_mbit, runs=10):
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        commands = {
            "scale-test": lambda: cluster.netmon("scale-test", "--nodes", "gpu[01-04]", *SMALL_EP),
            "probe scale": lambda: cluster.launch(cluster.hosts, "probe", "scale", *SMALL_EP),
        }
        for uplink_mbit in uplinks_mbit:
            expected = "collapse" if uplink_mbit < 200 else "healthy"
            cluster.network.shape_uplink(uplink_mbit)
            for name, command in commands.items():
                results = [command() for _ in range(runs)]
                wrong = [result["summary"] for result in results if not is_right(result, expected, cluster.hosts)]
                kept = [kept_ratio(result) for result in results if not result["failed"]]
                print(
                    f"uplink {uplink_mbit} Mbit/s, {name}: {expected} in {runs - len(wrong)} of {runs}; "
                    f"4 nodes keep {min(kept):.2f} to {max(kept):.2f} of the rate",
                    *wrong,
                    flush=True,
                )


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [100, 1000])
