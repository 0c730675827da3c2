"""Jobs on other machines at full size: chaos over SSH, faults of Slurm, and the two benchmarks."""
