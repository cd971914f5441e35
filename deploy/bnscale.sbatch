#!/bin/bash
# One job in one allocation: sbatch [OPTION]... bnscale.sbatch CONFIG.yaml [OPTION of bnscale run]...
# Each task is a worker. Shortly before its wall time the job queues itself again, and then resumes.
#SBATCH --job-name=bnscale
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

host=
most_restarts=${BNSCALE_MOST_RESTARTS:-20}
# Dask cannot always see SLURM's limit. A fifth is left for the scheduler and the client.
memory=$((${SLURM_MEM_PER_CPU:?ask for memory with --mem-per-cpu} * SLURM_CPUS_PER_TASK * 4 / 5))MiB

# The key goes in a private folder that every node sees.
mkdir -p "${cache:=${XDG_CACHE_HOME:-$HOME/.cache}/bnscale/slurm}"
private=$(mktemp -d "$cache/$SLURM_JOB_ID.XXXXXX")
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; rm -rf "$private"' EXIT
bnscale certificates "$private" >/dev/null

options=(
    --scheduler-file "$private/scheduler.json" --protocol tls
    --tls-ca-file "$private/ca.crt" --tls-cert "$private/tls.crt" --tls-key "$private/tls.key"
    --no-dashboard --dashboard-address 127.0.0.1:0
)
export DASK_LOGGING__DISTRIBUTED=warning

if [[ ${BNSCALE_INTERFACE:-} ]]; then  # with TLS, the scheduler takes no --interface
    find_host='import sys, distributed.utils; print(distributed.utils.get_ip_interface(sys.argv[1]))'
    host=$(python3 -c "$find_host" "$BNSCALE_INTERFACE")
fi
dask scheduler --port 0 ${host:+--host "$host"} "${options[@]}" &
started+=($!)
read_address='import json, sys; print(json.load(sys.stdin)["address"])'
until address=$(python3 -c "$read_address" 2>/dev/null <"$private/scheduler.json"); do
    kill -0 "${started[0]}"
    sleep 1
done 2>/dev/null

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    dask worker --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$memory" "${options[@]}" \
    ${BNSCALE_INTERFACE:+--interface "$BNSCALE_INTERFACE"} &
started+=($!)

bnscale run "$@" --set cluster.slurm=null --set "cluster.address=$address" --set "cluster.tls=$private" \
    --set cluster.wait_seconds=300 &
client=$!
started+=("$client")

time_is_up=false
trap 'time_is_up=true; kill "$client"' USR1
status=0
wait "$client" || status=$?
if $time_is_up && ! wait "$client" && ((${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
