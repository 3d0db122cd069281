#!/usr/bin/env bash
# One job on a Ray cluster of all the allocation's nodes:  sbatch slurm_ray.sh PROBLEMS CONFIG
#SBATCH --nodes=4
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --signal=B:TERM@60
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
head=$(hostname)

# With this file in its home folder, the head does not probe the clouds' metadata addresses.
private=$(mktemp -d)
echo '{}' > "$private/ray_bootstrap_config.yaml"
HF_HOME=${HF_HOME:-$HOME/.cache/huggingface} HOME=$private \
    ray start --head --port 6379 --include-dashboard false

# The job starts on the head, and takes in the other nodes as they join.
others=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes "$others" --ntasks "$others" --exclude "$head" \
    ray start --address "$head:6379" --block &

exec winnow run "$1" --config "$2" --ray-address "$head:6379" --out runs/big
