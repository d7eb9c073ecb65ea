// Package pmi owns the server side of PMI-1 (Flux RFC 13), through which
// programs built with MPICH, MVAPICH or Intel MPI find each other with no
// mpirun. A Server on each host answers its ranks, and one Hub in the launcher
// joins their barriers and spreads their keys. Neither owns a socket.
package pmi

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

const (
	// Flux saw MPICH and MVAPICH2 crash when offered larger keys and values.
	maxName  = 64
	maxKey   = 64
	maxValue = 1024
	// maxLine has room for an abort's message, the longest thing a rank sends.
	maxLine = 64 << 10
	// maxPutBytes bounds all that one rank may put. MPI_Init puts a few kilobytes.
	maxPutBytes = 4 << 20
	// maxBatch is the size at which the hub starts another message of keys.
	maxBatch = 32 << 10

	mappingKey = "PMI_process_mapping"
)

// The first byte of a message between Server and Hub gives its kind. In a
// message to the hub, a rank and a space come next.
const (
	msgPut     = 'p' // to the hub: "key value"
	msgEnter   = 'b' // to the hub: the rank waits in the barrier
	msgAbort   = 'a' // to the hub: "status reason"
	msgExit    = 'x' // to the hub: the rank has exited
	msgKeys    = 'k' // to a server: lines of "key value"
	msgRelease = 'r' // to a server: everyone has reached the barrier
)

// Env returns the variables that lead a rank's MPI library to descriptor fd.
func Env(slot hostfile.Slot, fd int) []string {
	return []string{
		"MPI_LOCALNRANKS=" + strconv.Itoa(slot.LocalSize),
		"MPI_LOCALRANKID=" + strconv.Itoa(slot.LocalRank),
		"PMI_FD=" + strconv.Itoa(fd),
		"PMI_RANK=" + strconv.Itoa(slot.Rank),
		"PMI_SIZE=" + strconv.Itoa(slot.Size),
	}
}

// processMapping says which ranks share a host, as blocks of (first host,
// number of hosts, ranks on each). It is empty if that does not fit in a value,
// and MPICH then compares host names instead.
func processMapping(hostOfRank []int) string {
	type block struct{ first, hosts, ranks int }
	var blocks []block
	for start, end := 0, 0; start < len(hostOfRank); start = end {
		host := hostOfRank[start]
		for end < len(hostOfRank) && hostOfRank[end] == host {
			end++
		}
		if n := len(blocks) - 1; n >= 0 && blocks[n].first+blocks[n].hosts == host && blocks[n].ranks == end-start {
			blocks[n].hosts++
		} else {
			blocks = append(blocks, block{host, 1, end - start})
		}
	}
	var text strings.Builder
	for _, b := range blocks {
		fmt.Fprintf(&text, ",(%d,%d,%d)", b.first, b.hosts, b.ranks)
	}
	if mapping := "(vector" + text.String() + ")"; len(mapping) < maxValue {
		return mapping
	}
	return ""
}
