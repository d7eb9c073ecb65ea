#!/bin/bash
#BSUB -J train
#BSUB -nnodes 2
#BSUB -W 10
#
# Submit from the top of the repository: bsub < examples/lsf.sh
# -nnodes is for Power systems with CSM. On plain LSF ask for slots: -n 8
#
# gorun finds the hosts and the number of ranks by itself.
gorun python3 examples/train.py
