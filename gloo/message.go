package gloo

import (
	"fmt"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// Limits on what a worker may send. Gloo's longest value is addressSize bytes
// for each peer, so maxValue serves 30,000 ranks.
const (
	addressSize = 136
	maxValue    = 4 << 20
	maxPath     = 1024
)

type op uint8

const (
	// A relay sends these. The store answers each with an opReply of the same ID.
	opGet op = iota + 1
	opPut
	opDelete
	// A relay sends this to cache a key. The store answers with opValue,
	// and sends a second one when a key that was missing appears.
	opWatch

	// The store sends these.
	opReply
	opValue
	opForget // ends all watches on the scope
)

// A message passes between a Relay and its Peer.
type message struct {
	_      struct{} `cbor:",toarray"`
	Op     op
	ID     uint64
	Scope  string
	Key    string
	Value  []byte
	Status int  // of HTTP
	Once   bool // an opValue that must not be cached
}

func (m message) encode() []byte {
	data, _ := cbor.Marshal(m) // numbers, strings and bytes always encode
	return data
}

func decode(data []byte) (message, error) {
	var m message
	if err := cbor.Unmarshal(data, &m); err != nil {
		return m, fmt.Errorf("rendezvous message: %w", err)
	}
	return m, nil
}

// isMesh reports whether the scope is a mesh: a group of ranks that Gloo connects to one
// another. There, member r writes the keys "rank_r" and "r", reads the others' keys, passes a
// barrier and deletes "r". That is one round. Only meshes are cached.
func isMesh(scope string) bool {
	kind, _, _ := strings.Cut(scope, "_")
	return kind == "global" || kind == "local" || kind == "cross"
}

// isPolled reports whether a mesh's members ask for the key until it exists.
func isPolled(key string) bool {
	return strings.Trim(key, "0123456789") == ""
}

// writerOf returns the member that writes a mesh's key.
func writerOf(key string) string {
	return strings.TrimPrefix(key, "rank_")
}
