package pystack

import (
	endian "encoding/binary"
	"errors"
	"io"
)

// errGarbled means that memory did not hold what it should. The process runs on
// while it is read, so a second try may succeed.
var errGarbled = errors.New("its frames could not be followed")

// memory reads another process. After the first failure, which it keeps in err,
// all reads give zeros. Those end every list, so callers check only once.
type memory struct {
	from io.ReaderAt
	err  error
	// budget is how many more bytes this look at the process may read.
	budget uint64
}

// A record is the first bytes of a C struct.
type record []byte

func (r record) word(offset uint64) uint64 { return endian.LittleEndian.Uint64(r[offset:]) }
func (r record) int32(offset uint64) int   { return int(int32(endian.LittleEndian.Uint32(r[offset:]))) }

func (m *memory) read(address, size uint64) record {
	r := make(record, size)
	if m.require(size <= m.budget) && size > 0 {
		m.budget -= size
		if _, err := m.from.ReadAt(r, int64(address)); errors.Is(err, io.EOF) {
			m.err = ErrGone
		} else if !m.require(err == nil) {
			clear(r)
		}
	}
	return r
}

func (m *memory) word(address uint64) uint64 { return m.read(address, 8).word(0) }

// require fails the reading unless ok, and reports whether all is still well.
func (m *memory) require(ok bool) bool {
	if !ok && m.err == nil {
		m.err = errGarbled
	}
	return m.err == nil
}
