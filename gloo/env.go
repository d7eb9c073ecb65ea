// Package gloo owns what Horovod's Gloo controller expects of a launcher: the
// rendezvous, the workers' variables and the rules of elastic membership. It
// starts no process.
//
// The rendezvous is a key-value store that workers use over HTTP. Its single Store lives in the
// launcher, and each host has a Relay that serves that host's workers on loopback. The two halves
// exchange opaque messages over any reliable, ordered channel, so the launcher needs no open port.
package gloo

import (
	"strconv"

	"github.com/gorun/gorun/hostfile"
)

// WorkerEnv returns the variables that tell a Horovod worker its place in the job.
func WorkerEnv(slot hostfile.Slot) []string {
	return []string{
		"HOROVOD_HOSTNAME=" + slot.Host,
		"HOROVOD_RANK=" + strconv.Itoa(slot.Rank),
		"HOROVOD_SIZE=" + strconv.Itoa(slot.Size),
		"HOROVOD_LOCAL_RANK=" + strconv.Itoa(slot.LocalRank),
		"HOROVOD_LOCAL_SIZE=" + strconv.Itoa(slot.LocalSize),
		"HOROVOD_CROSS_RANK=" + strconv.Itoa(slot.CrossRank),
		"HOROVOD_CROSS_SIZE=" + strconv.Itoa(slot.CrossSize),
	}
}
