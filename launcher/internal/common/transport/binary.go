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
	info os.FileInfo
	path string
	// name is what its copies are called. It differs from build to build.
	name string
	// owners holds the owner of path and of each directory above it.
	owners map[string]uint32
	// whole is the entire file. copied is what a copy holds: only the beginning, without the symbols
	// and debugging data that make up the last third.
	whole, copied content
}

// content is the first size bytes of a file.
type content struct {
	file *os.File
	size int64
	// digest returns the SHA-256 in hex. Most launches never need it.
	digest func() string
}

func newContent(file *os.File, size int64) content {
	c := content{file: file, size: size}
	c.digest = sync.OnceValue(func() string {
		sum := sha256.New()
		_, _ = io.Copy(sum, c.reader()) // after an error it matches nothing
		return hex.EncodeToString(sum.Sum(nil))
	})
	return c
}

func (c content) reader() io.Reader { return io.NewSectionReader(c.file, 0, c.size) }

func describeBinary(file *os.File) (*binary, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	b := &binary{info: info, path: file.Name(), owners: map[string]uint32{}}
	if path, err := filepath.EvalSymlinks(b.path); err == nil {
		b.path = path
	}
	for path := b.path; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil {
			b.owners[path] = info.Sys().(*syscall.Stat_t).Uid
		}
	}
	b.whole = newContent(file, info.Size())
	b.copied = b.whole
	var version string
	if program, err := elf.NewFile(file); err == nil {
		b.copied, version = newContent(file, loadedSize(program)), buildID(program)
	}
	// A copy lacks some of what its name was made from, so it must keep that name.
	if name := filepath.Base(b.path); copyName().MatchString(name) && info.ModTime().Unix() == verifiedTime {
		b.name = name
		return b, nil
	}
	if version == "" {
		version = b.whole.digest()
	}
	b.name = fmt.Sprintf("%s%.8x", copyPrefix, sha256.Sum256(fmt.Append(nil, info.Size(), version)))
	return b, nil
}

// loadedSize returns how much of an executable the kernel needs to run it.
func loadedSize(f *elf.File) (size int64) {
	for _, segment := range f.Progs {
		size = max(size, int64(segment.Off+segment.Filesz))
	}
	return size
}

// buildID returns the hash of its content that Go's linker leaves in an
// executable, or "" if there is none. A build can set it to any word, but the
// linker's own has four parts of 20 characters.
func buildID(f *elf.File) string {
	if section := f.Section(".note.go.buildid"); section != nil {
		if note, err := section.Data(); err == nil && len(note) > 80 {
			return string(note)
		}
	}
	return ""
}
