#!/usr/bin/env python3
"""Builds Brine, installs its peers, runs them in turn on loopback, and prints medians and ratios as a table."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import against_peers
import at_scale
import large_inputs
import machines
import over_ssh
import reactions
import real_trees
import several_masters
from setting import HERE, Setting

BENCHMARKS = {
    "master": against_peers.through_master,
    "local": against_peers.masterless,
    "formula": against_peers.formula,
    "formulas": real_trees.formulas,
    "deploy": real_trees.deploy,
    "packages": real_trees.new_packages,
    "host": real_trees.packages_and_services,
    "ssh": over_ssh.unchanged_run,
    "diff": against_peers.diff_of_a_fleet,
    "cloud": machines.ten_beside_one,
    "reactions": reactions.reactions,
    "watching": reactions.watching,
    "fleet": at_scale.large_fleet,
    "largest": at_scale.largest_fleet,
    "masters": several_masters.beside_one,
    "results": at_scale.many_results,
    "jobs": at_scale.many_jobs,
    "tree": at_scale.large_tree,
    "unused": large_inputs.unused_files,
    "image": large_inputs.unused_image,
    "transfer": large_inputs.transfer,
    "requisites": large_inputs.required_files,
    "pillar": large_inputs.templated_pillar,
    "prediction": at_scale.prediction,
}
ON_REQUEST = {"others": against_peers.other_tools}


def main() -> None:
    known = BENCHMARKS | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}; default: all but others")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of a peer; Brine gets five times as many")
    parser.add_argument("--fleet", type=int, default=10_000, help="minions in the large fleet")
    parser.add_argument("--sources", type=Path, help="a folder with checkouts of the public trees")
    parser.add_argument(
        "--peers", type=Path, default=Path.home() / ".cache/brine-peers", help="where they are installed"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no such benchmark: {', '.join(unknown)}")

    repository = HERE.parents[1]
    if "BRINE_BIN_DIR" not in os.environ:
        subprocess.run(["cargo", "build", "--release", "--workspace", "--bins"], cwd=repository, check=True)
    programs = Path(os.environ.get("BRINE_BIN_DIR", repository / "target/release")).resolve()
    sources = arguments.sources and arguments.sources.resolve()
    print("| Measure | Brine | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    for name in arguments.names or BENCHMARKS:
        # /var/tmp is a real disk, so syncs cost what they would in service, and a throwaway host can see it.
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="bench") as scratch:
            setting = Setting(
                programs, Path(scratch), arguments.peers.resolve(), arguments.runs, arguments.fleet, sources
            )
            for row in known[name](setting):
                print(row, flush=True)


if __name__ == "__main__":
    main()
