package snapshot

import (
	"hash/crc32"
	"io"
	"sync"
)

// Part is at most chunkSize bytes of a file. Its memory is used again, because a new buffer
// for each part of a checkpoint would keep the garbage collector as busy as the copying.
type Part []byte

var spareParts = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// UnmarshalBinary is how the wire decodes a Part.
func (p *Part) UnmarshalBinary(data []byte) error {
	if len(data) == chunkSize {
		*p = spareParts.Get().(*[chunkSize]byte)[:0]
	}
	*p = append((*p)[:0], data...)
	return nil
}

// release gives up a part that nobody will read again.
func (p Part) release() {
	if len(p) == chunkSize {
		spareParts.Put((*[chunkSize]byte)(p))
	}
}

// checksum returns a part's share of its file's checksum. The shares can be added in any order.
func (p Part) checksum(offset int64) uint64 {
	return uint64(crc32.Update(uint32(offset/chunkSize), crc32.IEEETable, p))
}

// checksumOf reads a file for its checksum, which is 0 if it cannot be opened.
func checksumOf(path string) (sum uint64) {
	file, err := openRegular(path)
	if err != nil {
		return 0
	}
	defer func() { _ = file.Close() }()
	part := Part(spareParts.Get().(*[chunkSize]byte)[:])
	defer part.release()
	for offset := int64(0); ; offset += chunkSize {
		n, _ := io.ReadFull(file, part) // An error gives another sum, so the file counts as changed.
		if n == 0 {
			return sum
		}
		sum += part[:n].checksum(offset)
	}
}
