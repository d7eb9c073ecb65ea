package wire

import (
	"io"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// Talk exchanges plain values with a gorun that is not an agent. Send is safe for
// concurrent use.
type Talk struct {
	in *cbor.Decoder

	mu  sync.Mutex
	out *cbor.Encoder
}

// NewTalk leaves it to the caller to close the stream.
func NewTalk(stream io.ReadWriter) *Talk {
	enc, dec := codec()
	return &Talk{in: dec.NewDecoder(stream), out: enc.NewEncoder(stream)}
}

// Send writes one value.
func (t *Talk) Send(value any) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.out.Encode(value)
}

// Receive reads the next value into what into points to.
func (t *Talk) Receive(into any) error { return t.in.Decode(into) }
