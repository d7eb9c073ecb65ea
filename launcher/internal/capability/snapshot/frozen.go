package snapshot

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// frozen is the launcher's copy of a tree. A host that joins days later gets the same
// files as the first did, whatever has been edited since.
type frozen struct {
	*manifest
	// contents has no name, so nothing is left of it however gorun ends. It holds the
	// files one after another, each at its entry's offset.
	contents *os.File
	offsets  []int64
	// leftOut is as in the Listing.
	leftOut omissions
}

func freeze(ctx context.Context, c *Config) (*frozen, error) {
	listing, err := Scan(ctx, c)
	if err != nil {
		return nil, err
	}
	f, err := copyListing(ctx, c, listing)
	if err == nil {
		return f, nil
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok && filepath.Dir(failure.Path) == filepath.Clean(os.TempDir()) {
		return nil, fmt.Errorf("--sync cannot keep its copy of %s: %w\n  Set TMPDIR to a directory with room for it", listing, err)
	}
	return nil, fmt.Errorf("--sync: %w", err)
}

func copyListing(ctx context.Context, c *Config, listing *Listing) (*frozen, error) {
	contents, err := os.CreateTemp("", "gorun-")
	if err != nil {
		return nil, err
	}
	f := &frozen{contents: contents, leftOut: listing.leftOut}
	err = os.Remove(contents.Name())
	if err == nil {
		err = f.fill(ctx, c, listing)
	}
	if err != nil {
		_ = contents.Close()
		return nil, err
	}
	return f, nil
}

func (f *frozen) fill(ctx context.Context, c *Config, listing *Listing) (err error) {
	out := bufio.NewWriterSize(f.contents, 256<<10)
	var entries []Entry
	var offset int64
	for _, e := range listing.entries {
		if e.Mode.IsRegular() {
			listed := e.Content
			// One byte more shows a file that has grown past the limit since it was listed.
			e.Size, e.Content, err = copyFile(out, filepath.Join(listing.dir, e.Path), c.Limit-offset+1)
			switch {
			case errors.Is(err, fs.ErrNotExist) && listed == "":
				continue
			case err != nil || ctx.Err() != nil:
				return cmp.Or(err, context.Cause(ctx))
			case offset+e.Size > c.Limit:
				return fmt.Errorf("%s has grown, and the files are now past the limit of %s", e.Path, visible.Size(c.Limit))
			case listed != "" && e.Content != listed:
				return fmt.Errorf("%s is not as it was sent to the coordinator", e.Path)
			}
		}
		entries, f.offsets, offset = append(entries, e), append(f.offsets, offset), offset+e.Size
	}
	f.manifest, err = newManifest(entries)
	if err != nil {
		return err
	}
	return out.Flush()
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copyFile writes up to limit bytes of a regular file, and returns their number and hash.
func copyFile(to io.Writer, path string, limit int64) (size int64, hash string, err error) {
	file, err := openRegular(path)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = file.Close() }()
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	sum := sha256.New()
	size, err = io.CopyBuffer(io.MultiWriter(sum, to), io.LimitReader(file, limit), buffer[:])
	return size, hex.EncodeToString(sum.Sum(nil)), err
}

// openRegular neither follows a link nor waits for a pipe that has taken a file's place.
func openRegular(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}

// reader returns the contents of the entries with these indexes, and their size.
func (f *frozen) reader(indexes []int) (_ io.Reader, total int64, _ error) {
	var runs []io.Reader
	var start, end int64
	for _, i := range indexes {
		if i < 0 || i >= len(f.entries) {
			return nil, 0, errors.New("it asked for a file that there is not")
		}
		if f.offsets[i] != end {
			runs, start = append(runs, io.NewSectionReader(f.contents, start, end-start)), f.offsets[i]
		}
		end, total = f.offsets[i]+f.entries[i].Size, total+f.entries[i].Size
	}
	return io.MultiReader(append(runs, io.NewSectionReader(f.contents, start, end-start))...), total, nil
}
