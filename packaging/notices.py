"""Prints Brine's licence, then the licence texts of the crates that are linked into one of its programs."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The licences of the C libraries that these crates carry. OpenSSL's is Apache-2.0, which is printed as Brine's own.
BUNDLED = {"curl-sys": "curl/COPYING", "libz-sys": "src/zlib/LICENSE", "zstd-sys": "zstd/LICENSE"}


def cargo(*arguments: str) -> str:
    return subprocess.run(
        ["cargo", *arguments, "--locked"], cwd=ROOT, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def main(package: str) -> None:
    tree = cargo("tree", "--package", package, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates_by_text: dict[str, list[str]] = defaultdict(list)
    for crate in json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", "host-tuple"))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            folder = Path(crate["manifest_path"]).parent
            files = sorted(folder.iterdir())
            notices = [path for path in files if path.name.upper().startswith(("LICEN", "COPY", "NOTICE"))]
            texts = [path.read_text(errors="replace").strip() for path in notices if path.is_file()]
            if crate["name"] in BUNDLED:
                texts.append((folder / BUNDLED[crate["name"]]).read_text().strip())
            if crate["name"] == "openssl-sys":
                texts.append("OpenSSL. Copyright The OpenSSL Project Authors, under the Apache License 2.0 above.")
            for text in texts or [f"Licence: {crate['license']}. Source: {crate['repository']}"]:
                crates_by_text[text].append(f"{crate['name']} {crate['version']}")
    if any(crate[0] == "brine-http" for crate in linked):
        crates_by_text[(ROOT / "master/http/web/vendor/LICENSE").read_text().strip()].append("Preact")
    print((ROOT / "LICENSE").read_text())
    for text, crates in crates_by_text.items():
        print(f"{'=' * 80}\nThis program includes {', '.join(crates)}:\n\n{text}\n")


if __name__ == "__main__":
    main(sys.argv[1])
