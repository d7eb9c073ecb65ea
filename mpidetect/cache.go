package mpidetect

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// cacheEntry keeps one mpirun's banner between runs, since Open MPI 5 takes
// longer to print it than gorun takes to start a job. The zero value keeps nothing.
type cacheEntry struct {
	file string
	// stamp is a digest of all that the banner depends on.
	stamp string
}

func (s System) cacheEntry(mpirun string) cacheEntry {
	root := cmp.Or(s.getenv("XDG_CACHE_HOME"), filepath.Join(s.getenv("HOME"), ".cache"))
	// A script's answer can depend on anything.
	if s.DisableCache || !filepath.IsAbs(root) || !isELF(mpirun) {
		return cacheEntry{}
	}
	real := resolve(mpirun)
	facts := []any{real, s.getenv("LD_LIBRARY_PATH"), s.getenv("LD_PRELOAD"), s.getenv("OPAL_PREFIX")}
	for _, path := range []string{real, filepath.Dir(real), filepath.Join(real, "../../lib")} {
		if info, err := os.Stat(path); err == nil {
			facts = append(facts, info.Size(), info.ModTime().UnixNano())
		}
	}
	return cacheEntry{
		file:  filepath.Join(root, "gorun", fmt.Sprintf("mpirun-%.8x", sha256.Sum256([]byte(mpirun)))),
		stamp: fmt.Sprintf("\n%x\n", sha256.Sum256(fmt.Appendln(nil, facts...))),
	}
}

// read returns the banner, or "" unless the entry is current. The stamp comes last, so a file
// that was cut short does not match.
func (e cacheEntry) read() string {
	if banner, ok := strings.CutSuffix(readText(e.file), e.stamp); ok {
		return banner
	}
	return ""
}

// write stores the banner, and ignores errors: a read-only home costs only the next probe. It
// replaces the file in one step, as two jobs that wrote in place could leave one's banner with
// the other's stamp.
func (e cacheEntry) write(banner string) {
	if e.file == "" || os.MkdirAll(filepath.Dir(e.file), 0o700) != nil {
		return
	}
	part, err := os.CreateTemp(filepath.Dir(e.file), ".mpirun-")
	if err != nil {
		return
	}
	_, err = part.WriteString(banner + e.stamp)
	if errors.Join(err, part.Close()) != nil || os.Rename(part.Name(), e.file) != nil {
		_ = os.Remove(part.Name())
	}
}
