package gloo

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

// packFrom is the length from which a value is compressed: that of a mesh of 120 ranks. Smaller
// meshes would spend more time on it than they save.
const packFrom = 16 << 10

// pack returns a mesh's value as the store and the relays' caches hold it.
// The first four bytes give its full length, or are zero if it is not compressed.
//
// A long value is a list of socket addresses that differ in little but their
// ports. Taking the first byte of every address, then the second and so on
// leaves long runs, which compress nearly twice as well as the list itself.
func pack(value []byte) []byte {
	if len(value) < packFrom {
		return append(make([]byte, 4, 4+len(value)), value...)
	}
	columns := make([]byte, 0, len(value))
	for column := range addressSize {
		for i := column; i < len(value); i += addressSize {
			columns = append(columns, value[i])
		}
	}
	packed := bytes.NewBuffer(binary.BigEndian.AppendUint32(nil, uint32(len(value))))
	// The level is valid, and a buffer takes every write.
	w, _ := flate.NewWriter(packed, flate.DefaultCompression)
	_, _ = w.Write(columns)
	_ = w.Close()
	return packed.Bytes()
}

// unpack returns the value that pack was given.
func unpack(packed []byte) ([]byte, error) {
	if len(packed) < 4 || binary.BigEndian.Uint32(packed) > maxValue {
		return nil, errors.New("bad length")
	}
	length, body := binary.BigEndian.Uint32(packed), packed[4:]
	if length == 0 {
		return body, nil
	}
	columns := make([]byte, length)
	if _, err := io.ReadFull(flate.NewReader(bytes.NewReader(body)), columns); err != nil {
		return nil, err
	}
	value, next := make([]byte, length), 0
	for column := range addressSize {
		for i := column; i < len(value); i += addressSize {
			value[i] = columns[next]
			next++
		}
	}
	return value, nil
}

// An unpacker remembers the last few long values that it unpacked. A host's
// ranks read the same keys in the same order, and each reads a key twice.
type unpacker struct {
	mu     sync.Mutex
	recent [32]struct {
		first *byte // identifies the packed value, which never changes
		value func() ([]byte, error)
	}
	oldest int
}

func (u *unpacker) unpack(packed []byte) ([]byte, error) {
	if len(packed) < 4 || binary.BigEndian.Uint32(packed) == 0 {
		return unpack(packed)
	}
	return u.find(packed)()
}

func (u *unpacker) find(packed []byte) func() ([]byte, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, entry := range u.recent {
		if entry.first == &packed[0] {
			return entry.value
		}
	}
	entry := &u.recent[u.oldest]
	u.oldest = (u.oldest + 1) % len(u.recent)
	entry.first = &packed[0]
	entry.value = sync.OnceValues(func() ([]byte, error) { return unpack(packed) })
	return entry.value
}
