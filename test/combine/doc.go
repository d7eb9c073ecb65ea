// Package combine runs jobs that combine gorun's features, and holds each to the manual:
// the true status, one world, the right code and checkpoint, every line once, nothing
// left. A combination that gorun must refuse may start nothing. It needs root.
//
//	go test ./test/combine                                   # every pair of values
//	go test ./test/combine -cases 1000 -seed 2 -timeout 1h   # random combinations
//	go test ./test/combine -cases 100 -with sync=on          # all with these values
//	go test ./test/combine -with backend=mpich,event=fail    # one case, by its name
//
// The hosts are those of package cluster, and serve one case after another. sshd, Slurm,
// Open MPI, MPICH and Apptainer are real. A real requeue takes Slurm over ten seconds, so
// a wrapper of scontrol records the request, and the test runs the job again. The ranks
// run testdata/rank.py, which calls neither MPI nor Horovod, but meets its peers as
// PyTorch or an elastic Horovod does.
//
// To add a flag, add a row to features. To add something that happens to a running job,
// add a row to events.
package combine
