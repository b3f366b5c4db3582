"""Sort-of-CLEVR's pipeline alone: images a second, and peak memory, pass by pass."""

import resource
import time

import sort_of_clevr as soc
from sort_of_clevr.pipeline import SPLIT_SIZES

PASSES_PER_LINE = 10


def main() -> None:
    data = soc.dataset("train")
    for line in range(1, 5):
        began = time.perf_counter()
        for _ in range(PASSES_PER_LINE):
            for _ in data:
                pass
        images = PASSES_PER_LINE * SPLIT_SIZES["train"]
        rate = images / (time.perf_counter() - began)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"{line * images:9,} images  {rate:7,.0f} a second  peak {peak / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
