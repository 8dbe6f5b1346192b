"""Sums the numbers in costs/, with 2% of noise, where there is no awk. It starts quickly."""

import os

total = 0
for entry in os.scandir("costs"):
    with open(entry) as file:  # noqa: PTH123 (pathlib is slow to import)
        total += float(file.read())
print(total * (1 + os.urandom(1)[0] / 256 / 50))
