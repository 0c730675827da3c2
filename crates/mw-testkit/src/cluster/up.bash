#!/usr/bin/env bash
# Runs Slurm with two nodes, with its files in the directory $1, and prints "up". Run it as the first process of
# new pid, network and UTS namespaces. $1/bin gets Slurm's programs for use from outside those.
set -euo pipefail
dir=$1
for program in /usr/sbin/{munged,slurmctld,slurmd} sbatch ip nsenter; do
    command -v "$program" >/dev/null || { echo "$program is missing; scripts/test installs it" && exit 1; }
done
hostname localhost
ip link set lo up
# Without a second address, 127.0.0.1 is not resolved.
ip address add 127.0.0.2/8 dev lo
mkdir -p "$dir"/{bin,munge,state}
(umask 077 && head -c 64 /dev/urandom >"$dir/munge/key")
export SLURM_CONF=$dir/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge/sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool-%n
SlurmctldPidFile=$dir/controller.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/controller.log
SlurmdLogFile=$dir/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdTimeout=45
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=${2:-2} RealMemory=4000
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=${2:-2} RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
END
# This shell's pid as it is known outside, since /proc is still the outer one.
read -r outer _ </proc/self/stat
for program in sbatch squeue scancel scontrol; do
    # shellcheck disable=SC2016 # The script that this writes expands it.
    printf '#!/bin/sh\necho %s "$(date +%%s.%%N)" >>%q\nSLURM_CONF=%q exec nsenter -t %s -n -u %s "$@"\n' \
        "$program" "$dir/calls" "$SLURM_CONF" "$outer" "$(command -v "$program")" >"$dir/bin/$program"
    chmod +x "$dir/bin/$program"
done
mount -t proc proc /proc
/usr/sbin/munged -F -f --key-file="$dir/munge/key" --socket="$dir/munge/sock" --pid-file="$dir/munge/pid" \
    --seed-file="$dir/munge/seed" 2>/dev/null &
until [[ -S $dir/munge/sock ]]; do sleep 0.05; done
# A controller that has been shut down comes back once there is no file "hold".
while :; do
    [[ -e $dir/hold ]] || /usr/sbin/slurmctld -D >/dev/null 2>&1 || true
    sleep 0.2
done &
for node in n1 n2; do /usr/sbin/slurmd -D -N "$node" >/dev/null 2>&1 & done
until [[ $(sinfo --noheader --states=idle --format=%D 2>/dev/null) == 2 ]]; do sleep 0.2; done
echo up
wait
