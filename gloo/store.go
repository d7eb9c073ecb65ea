package gloo

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"github.com/gorun/gorun/hostfile"
)

// baseCapacity is what a store holds beyond the needs of Gloo's own meshes.
const baseCapacity = 128 << 20

// Store is the launcher's half of the rendezvous. It is safe for concurrent use.
type Store struct {
	mu     sync.Mutex
	scopes map[string]*scope
	// sizes holds the number of members of each planned mesh.
	sizes          map[string]int
	used, capacity int

	// hooks is nil unless the job is elastic.
	hooks  *Hooks
	asking map[Worker]request
}

// NewStore returns an empty store that knows of no ranks.
func NewStore() *Store {
	s := &Store{}
	s.Reset(nil)
	return s
}

// Reset empties the store and every relay's cache, and plans the meshes of
// the given ranks. Call it before they start.
func (s *Store) Reset(slots []hostfile.Slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.scopes {
		c.forget()
	}
	s.scopes = map[string]*scope{}
	s.sizes = map[string]int{}
	for _, slot := range slots {
		s.sizes["global"] = slot.Size
		s.sizes["local_"+slot.Host] = slot.LocalSize
		s.sizes["cross_"+strconv.Itoa(slot.LocalRank)] = slot.CrossSize
	}
	// The global, local and cross meshes can overlap, and each is at most this large.
	mesh := addressSize * len(slots) * len(slots)
	s.used, s.capacity = 0, baseCapacity+3*mesh
}

// Absent returns the ranks that others are waiting for in the whole job's mesh, or nil if that is
// not being connected.
func (s *Store) Absent() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.scopes["global"]
	if c == nil || len(c.values) == 0 || len(c.done) > 0 {
		return nil
	}
	arrived := map[string]bool{}
	for key := range c.values {
		arrived[writerOf(key)] = true
	}
	var absent []int
	for rank := range s.sizes["global"] {
		if !arrived[strconv.Itoa(rank)] {
			absent = append(absent, rank)
		}
	}
	return absent
}

// Peer is the store's end of the channel to one Relay.
type Peer struct {
	store *Store
	send  func([]byte) // nil once closed; guarded by store.mu
}

// Connect attaches a relay. Send must deliver messages to the relay's Receive
// in order, and must not block.
func (s *Store) Connect(send func([]byte)) *Peer {
	return &Peer{store: s, send: send}
}

// Close detaches the relay. Messages that still arrive from it are dropped.
func (p *Peer) Close() {
	p.store.mu.Lock()
	defer p.store.mu.Unlock()
	p.send = nil
}

// tell sends a message. The store's lock is held, which keeps messages in the
// order of the changes that they report.
func (p *Peer) tell(m message) {
	if p.send != nil {
		p.send(m.encode())
	}
}

// Receive handles one message from the relay, without blocking.
func (p *Peer) Receive(data []byte) error {
	m, err := decode(data)
	if err != nil {
		return err
	}
	if m.Op < opGet || m.Op > opWatch {
		return fmt.Errorf("rendezvous message: operation %d is not a request", m.Op)
	}
	s := p.store
	var hook func()
	s.mu.Lock()
	switch {
	case p.send == nil:
	case s.hooks != nil:
		hook = s.serveElastic(p, m)
	default:
		s.serve(p, m)
	}
	s.mu.Unlock()
	if hook != nil {
		hook()
	}
	return nil
}

func (s *Store) serve(from *Peer, m message) {
	c := s.scopes[m.Scope]
	if c == nil {
		c = newScope(m.Scope)
		s.scopes[m.Scope] = c
	}
	before := c.bytes
	room := s.used+c.cost(m.Key, m.Value) <= s.capacity
	reply := message{Op: opReply, ID: m.ID, Status: http.StatusOK}
	switch {
	case m.Op == opWatch:
		c.watch(from, m.Key, room)
	case m.Op == opGet:
		value, found := c.values[m.Key]
		reply.Value, reply.Status = value, statusOf(found)
	case m.Op == opPut && !room:
		reply.Status = http.StatusInsufficientStorage
	case m.Op == opPut:
		c.put(from, m.Key, m.Value)
	case isMesh(m.Scope):
		c.leave(from, m.Key, s.sizes[m.Scope])
	default:
		c.remove(m.Key)
	}
	if m.Op != opWatch {
		from.tell(reply)
	}
	s.used += c.bytes - before
	if c.unused() {
		delete(s.scopes, m.Scope)
	}
}

func statusOf(found bool) int {
	if found {
		return http.StatusOK
	}
	return http.StatusNotFound
}
