package wire

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// registered has every type of message. Only package initialisation adds to it.
var registered []reflect.Type

// Register makes messages of the types of its arguments. A package calls it to initialise a
// variable, so that both ends of a connection know the same types before any is sent.
func Register(messages ...any) (ignored struct{}) {
	for _, m := range messages {
		registered = append(registered, reflect.TypeOf(m))
	}
	return ignored
}

// A catalogue gives each type of message its number on the wire.
type catalogue struct {
	types   []reflect.Type
	numbers map[reflect.Type]uint8
	// checksum differs between builds that would number them differently.
	checksum uint32
}

// kinds numbers the types by name. Hello stays first in every version, so that any two
// versions can tell that they differ.
var kinds = sync.OnceValue(func() catalogue {
	byName := slices.SortedFunc(slices.Values(registered), func(a, b reflect.Type) int { return strings.Compare(a.String(), b.String()) })
	c := catalogue{types: slices.Insert(slices.Compact(byName), 0, reflect.TypeFor[Hello]()), numbers: map[reflect.Type]uint8{}}
	sum := fnv.New32a()
	for i, t := range c.types {
		c.numbers[t] = uint8(i)
		_, _ = io.WriteString(sum, t.String())
	}
	c.checksum = sum.Sum32()
	return c
})

// NewHello returns this build's Hello, without the host's names.
func NewHello() Hello { return Hello{Version: Version, Messages: kinds().checksum} }

// Mismatch says why this build cannot talk to the one that sent h, or returns nil.
func (h Hello) Mismatch() error {
	switch {
	case h.Version != Version:
		return fmt.Errorf("it speaks version %d of the protocol, and this gorun version %d", h.Version, Version)
	case h.Messages != kinds().checksum:
		return errors.New("it is another build of gorun, with other messages")
	}
	return nil
}
