package transport

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// binary is the launcher's own executable.
type binary struct {
	file *os.File
	info os.FileInfo
	path string
	// name is what its copies are called. It differs from build to build.
	name string
	// owners holds the owner of path and of each directory above it.
	owners map[string]uint32
	// digest returns the SHA-256 in hex. Most launches never need it.
	digest func() string
}

func describeBinary(file *os.File) (*binary, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	b := &binary{file: file, info: info, path: file.Name(), owners: map[string]uint32{}}
	if path, err := filepath.EvalSymlinks(b.path); err == nil {
		b.path = path
	}
	for path := b.path; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil {
			b.owners[path] = info.Sys().(*syscall.Stat_t).Uid
		}
	}
	b.digest = sync.OnceValue(func() string {
		sum := sha256.New()
		_, _ = io.Copy(sum, b.content()) // after an error it matches nothing
		return hex.EncodeToString(sum.Sum(nil))
	})
	version := buildID(file)
	if version == "" {
		version = b.digest()
	}
	b.name = fmt.Sprintf("%s%.8x", copyPrefix, sha256.Sum256(fmt.Append(nil, info.Size(), version)))
	return b, nil
}

func (b *binary) content() io.Reader { return io.NewSectionReader(b.file, 0, b.info.Size()) }

// buildID returns the hash of its content that Go's linker leaves in an
// executable, or "" if there is none. A build can set it to any word, but the
// linker's own has four parts of 20 characters.
func buildID(file io.ReaderAt) string {
	f, err := elf.NewFile(file)
	if err != nil {
		return ""
	}
	if section := f.Section(".note.go.buildid"); section != nil {
		if note, err := section.Data(); err == nil && len(note) > 80 {
			return string(note)
		}
	}
	return ""
}
