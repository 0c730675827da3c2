"""Stands in for a build or a test inside the machine: work.py MIB CPU_SECONDS IDLE_SECONDS"""

import sys
import time

mebibytes, cpu_seconds, idle_seconds = map(float, sys.argv[1:])
# It grows by steps, as a real program does.
held = [b"x" * (1 << 20) for _ in range(int(mebibytes))]
busy_until = time.process_time() + cpu_seconds
while time.process_time() < busy_until:
    sum(range(1000))
time.sleep(idle_seconds)
