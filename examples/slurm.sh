#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --time=10
#
# Submit from the top of the repository: sbatch examples/slurm.sh
#
# The job asks for no tasks, so gorun starts one rank for each GPU.
gorun python3 examples/train.py
