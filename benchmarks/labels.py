"""How much kernel time the name table labels, and how often it agrees with the operator that launched each kernel.

python benchmarks/labels.py PROFILE...
"""

import sys
from collections import Counter
from pathlib import Path

import kernelsight
from kernelsight.analysis.evidence import Evidence
from kernelsight.core.progress import silent
from kernelsight.phases.names import label_name

print(f"{'':36}{'vague':>8}{'compared':>10}{'by time':>9}{'by launch':>11}  largest disagreement (name, operator)")
for path in map(Path, sys.argv[1:]):
    evidence = Evidence(kernelsight.load(path), silent)
    by_name, times, launches = Counter(), Counter(), Counter()
    for group, time, count in zip(evidence.groups, evidence.usage.time, evidence.usage.launches, strict=True):
        named = label_name(group.kernel.name).l1
        by_name[named] += time
        if group.label.source == "operator":
            times[named, group.label.l1] += time
            launches[named, group.label.l1] += count
    vague = (by_name["unknown"] + by_name["other"]) / (by_name.total() - by_name["communication"])
    line = f"{path.name:36}{vague:8.1%}{launches.total():10,}"
    if launches:
        for counts, width in ((times, 9), (launches, 11)):
            line += f"{sum(n for (a, b), n in counts.items() if a == b) / counts.total():{width}.1%}"
        line += next((f"  {a}, {b}: {n / times.total():.1%}" for (a, b), n in times.most_common() if a != b), "")
    print(line)
