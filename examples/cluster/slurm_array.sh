#!/usr/bin/env bash
# Eight independent shards, a node each. A shard that is requeued resumes.
# Afterwards:  winnow merge runs/big-* --out runs/big
#SBATCH --array=0-7
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
set -euo pipefail

exec winnow run "$1" --config "$2" \
    --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" --out "runs/big-$SLURM_ARRAY_TASK_ID"
