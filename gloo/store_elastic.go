package gloo

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// Hooks receive what the workers of an elastic job say through the rendezvous.
// They are called from Peer.Receive, with no lock held, and must not block.
type Hooks struct {
	// Ready is called when a worker asks for its next rank. Its request is
	// held until Store.Assign or Store.Dismiss.
	Ready func(Worker)
	// Registered is called when a worker announces its notification service,
	// with an error if that was refused.
	Registered func(Worker, Service, error)
}

// A request is a worker's unanswered question for its next rank.
type request struct {
	from *Peer
	id   uint64
}

// NewElasticStore returns an empty store for an elastic job.
func NewElasticStore(hooks Hooks) *Store {
	s := NewStore()
	s.hooks, s.asking = &hooks, map[Worker]request{}
	return s
}

// Assign gives a waiting worker its place in the new round. Call Reset before it.
func (s *Store) Assign(slot hostfile.Slot) {
	s.answer(WorkerOf(slot), fmt.Sprintf("%d,%d,%d,%d,%d,%d",
		slot.Rank, slot.Size, slot.LocalRank, slot.LocalSize, slot.CrossRank, slot.CrossSize))
}

// Dismiss tells a waiting worker that it is no longer part of the job.
func (s *Store) Dismiss(id Worker) {
	s.answer(id, "-1,-1,-1,-1,-1,-1")
}

func (s *Store) answer(id Worker, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.asking[id]; ok {
		delete(s.asking, id)
		r.from.tell(message{Op: opReply, ID: r.id, Status: http.StatusOK, Value: []byte(text)})
	}
}

// serveElastic is serve for an elastic job. It returns the call of a hook, if
// one is due once the lock is released.
func (s *Store) serveElastic(from *Peer, m message) (hook func()) {
	asks := m.Op == opGet && m.Scope == "rank_and_size"
	registers := m.Op == opPut && m.Scope == "worker_addresses"
	if !asks && !registers {
		s.serve(from, m)
		return nil
	}
	refusal := message{Op: opReply, ID: m.ID, Status: http.StatusBadRequest}
	id, ok := parseWorker(m.Key)
	if !ok {
		from.tell(refusal)
		return nil
	}
	if asks {
		if old, ok := s.asking[id]; ok {
			old.from.tell(message{Op: opReply, ID: old.id, Status: http.StatusConflict})
		}
		s.asking[id] = request{from, m.ID}
		return func() { s.hooks.Ready(id) }
	}
	service, err := decodeService(m.Value)
	if err != nil {
		from.tell(refusal)
	} else {
		s.serve(from, m)
	}
	return func() { s.hooks.Registered(id, service, err) }
}

// parseWorker reads "HOST:LOCALRANK", where an IPv6 host has colons of its own.
func parseWorker(key string) (Worker, bool) {
	colon := strings.LastIndexByte(key, ':')
	localRank, err := strconv.Atoi(key[colon+1:])
	return Worker{key[:max(colon, 0)], localRank}, colon > 0 && err == nil && localRank >= 0
}
