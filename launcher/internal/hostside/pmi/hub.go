package pmi

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun/gorun/hostfile"
)

// Hub is the launcher's half. It is safe for concurrent use.
type Hub struct {
	hostOfRank []int
	fail       func(rank, status int, why string)

	mu      sync.Mutex
	peers   []*Peer
	batches [][]byte // the keys put since the last barrier, as msgKeys messages
	entered []bool
	waiting int
	left    int // the first rank to exit, or -1
	// failed has the ranks that have been reported.
	failed map[int]bool
}

// Peer is the hub's end of the connection to one host's Server.
type Peer struct {
	hub  *Hub
	host int
	send func([]byte)
}

// NewHub returns the hub of a job. It calls fail, with no lock held, once for each
// rank that aborts or leaves the others waiting. The first may be only a victim of a
// later one. The status is the one that the job should exit with, and why completes a sentence
// that begins "rank 3 on host a".
func NewHub(slots []hostfile.Slot, fail func(rank, status int, why string)) *Hub {
	h := &Hub{fail: fail, hostOfRank: make([]int, len(slots)), entered: make([]bool, len(slots)), left: -1, failed: map[int]bool{}}
	for _, slot := range slots {
		h.hostOfRank[slot.Rank] = slot.HostIndex
	}
	return h
}

// Mapping returns the job's layout, for NewServer.
func (h *Hub) Mapping() string { return processMapping(h.hostOfRank) }

// Connect adds a host. Send must not block.
func (h *Hub) Connect(hostIndex int, send func([]byte)) *Peer {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &Peer{h, hostIndex, send}
	h.peers = append(h.peers, p)
	return p
}

// Absent returns the ranks that others are waiting for in a barrier.
func (h *Hub) Absent() []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	var absent []int
	for rank, entered := range h.entered {
		if !entered && h.waiting > 0 {
			absent = append(absent, rank)
		}
	}
	return absent
}

type failure struct {
	rank, status int
	why          string
}

// Receive takes one message from the host's Server.
func (p *Peer) Receive(message []byte) error {
	if len(message) == 0 {
		return errors.New("empty PMI message")
	}
	h := p.hub
	word, body, _ := strings.Cut(string(message[1:]), " ")
	rank, err := strconv.Atoi(word)
	if err != nil || rank < 0 || rank >= len(h.hostOfRank) || h.hostOfRank[rank] != p.host {
		return fmt.Errorf("PMI message from rank %.20q, which is not on this host", word)
	}

	h.mu.Lock()
	f, err := h.apply(message[0], rank, body)
	first := f != nil && !h.failed[f.rank]
	if first {
		h.failed[f.rank] = true
	}
	h.mu.Unlock()

	if first {
		h.fail(f.rank, f.status, f.why)
	}
	return err
}

func (h *Hub) apply(kind byte, rank int, body string) (*failure, error) {
	switch kind {
	case msgPut:
		if n := len(h.batches); n == 0 || len(h.batches[n-1]) >= maxBatch {
			h.batches = append(h.batches, []byte{msgKeys})
		}
		last := &h.batches[len(h.batches)-1]
		*last = append(append(*last, body...), '\n')
	case msgEnter:
		if h.entered[rank] {
			return nil, fmt.Errorf("rank %d entered one PMI barrier twice", rank)
		}
		h.entered[rank] = true
		h.waiting++
		if h.waiting == len(h.entered) {
			h.release()
		}
	case msgExit:
		if h.left < 0 {
			h.left = rank
		}
	case msgAbort:
		word, why, _ := strings.Cut(body, " ")
		status, err := strconv.Atoi(word)
		if err != nil {
			return nil, fmt.Errorf("PMI abort with status %.20q", word)
		}
		return &failure{rank, status, why}, nil
	default:
		return nil, fmt.Errorf("PMI message of unknown kind %q", kind)
	}
	if h.left >= 0 && h.waiting > 0 {
		return &failure{h.left, 1, "exited without reaching the MPI barrier that other ranks wait in"}, nil
	}
	return nil, nil
}

func (h *Hub) release() {
	for _, p := range h.peers {
		for _, batch := range h.batches {
			p.send(slices.Clone(batch))
		}
		p.send([]byte{msgRelease})
	}
	h.batches, h.waiting = nil, 0
	clear(h.entered)
}
