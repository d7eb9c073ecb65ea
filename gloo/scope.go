package gloo

import "net/http"

// A scope is one namespace of the store, with the relays that cache it.
//
// No cache serves a value of an earlier round, for three reasons. A member
// writes before it reads, and its write is answered on the channel that carries
// opForget, so it reads from a cache that has seen every earlier change. The
// first DELETE of a round empties all caches, and nothing more of that round is
// cached. And a member that writes again after its DELETE starts the next round
// at once: it has passed the barrier, so the others have finished reading even
// if their own DELETEs are still on the way.
type scope struct {
	name   string
	values map[string][]byte
	// bytes is what the scope counts against the store's limit.
	bytes int

	// done holds the members that have left this round, and their hosts.
	done map[string]*Peer
	// late holds the members whose DELETE of the last round is yet to come.
	late map[string]bool

	readers map[*Peer]bool
	// waiting holds the readers that were told that a key is missing.
	waiting map[string][]*Peer
}

func newScope(name string) *scope {
	return &scope{
		name:    name,
		values:  map[string][]byte{},
		done:    map[string]*Peer{},
		late:    map[string]bool{},
		readers: map[*Peer]bool{},
		waiting: map[string][]*Peer{},
	}
}

// cost estimates the memory that an entry takes, with its share of the maps.
func (c *scope) cost(key string, value []byte) int {
	const overhead = 256
	return overhead + len(c.name) + len(key) + len(value)
}

func (c *scope) unused() bool {
	return len(c.values)+len(c.done)+len(c.late)+len(c.waiting) == 0
}

func (c *scope) put(from *Peer, key string, value []byte) {
	member := writerOf(key)
	if c.done[member] == from {
		for other := range c.values {
			if isPolled(other) && c.done[other] == nil {
				c.late[other] = true
			}
		}
		c.empty()
	}
	delete(c.late, member)
	c.remove(key)
	c.values[key] = value
	c.bytes += c.cost(key, value)

	for _, p := range c.waiting[key] {
		p.tell(message{Op: opValue, Scope: c.name, Key: key, Value: value, Status: http.StatusOK})
	}
	c.endWait(key)
}

// leave handles a DELETE in a mesh. The size is zero for the mesh of a
// process set, whose members the launcher does not know.
func (c *scope) leave(from *Peer, member string, size int) {
	if c.late[member] {
		delete(c.late, member)
		return
	}
	if size == 0 && !c.remove(member) {
		return
	}
	c.forget()
	c.done[member] = from
	if len(c.done) == size {
		c.empty()
	}
}

// watch answers a relay that wants to cache a key. It forbids caching if the store is full, or if
// the round is ending.
func (c *scope) watch(from *Peer, key string, room bool) {
	value, found := c.values[key]
	once := len(c.done) > 0 || !found && !room
	from.tell(message{Op: opValue, Scope: c.name, Key: key, Value: value, Status: statusOf(found), Once: once})
	if once {
		return
	}
	c.readers[from] = true
	if !found {
		if c.waiting[key] == nil {
			c.bytes += c.cost(key, nil)
		}
		c.waiting[key] = append(c.waiting[key], from)
	}
}

func (c *scope) endWait(key string) {
	if c.waiting[key] != nil {
		delete(c.waiting, key)
		c.bytes -= c.cost(key, nil)
	}
}

func (c *scope) remove(key string) bool {
	value, found := c.values[key]
	if found {
		c.forget()
		delete(c.values, key)
		c.bytes -= c.cost(key, value)
	}
	return found
}

func (c *scope) empty() {
	c.forget()
	clear(c.values)
	clear(c.done)
	c.bytes = 0
}

// forget takes the scope out of every relay's cache.
func (c *scope) forget() {
	for p := range c.readers {
		p.tell(message{Op: opForget, Scope: c.name})
	}
	clear(c.readers)
	for key := range c.waiting {
		c.endWait(key)
	}
}
