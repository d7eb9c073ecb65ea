package snapshot

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// The limits of a tree. A manifest then fits in one message.
const (
	DefaultLimit = 512 << 20
	maxEntries   = 200_000
	maxNameBytes = 64 << 20
)

// Config is what planning decided about --sync and --fetch. It is plain data.
type Config struct {
	// Dir is the directory to send.
	Dir string `json:"dir"`
	// Limit bounds the sum of its files' sizes.
	Limit int64 `json:"limit"`
	// Skip are full paths that are never sent, such as that of gorun's own output.
	Skip []string `json:"skip"`
	// Under is the user's --sync-dir, if any.
	Under string `json:"under"`
	// Environ is for finding git and its settings.
	Environ []string `json:"-"`
	// CopyOf is set if Dir is itself a snapshot, made for a coordinator. It is the
	// directory on the user's machine.
	CopyOf string `json:"copy_of,omitempty"`
	// Fetch are patterns, and FetchDir where the files that they match go.
	Fetch    []string `json:"fetch,omitempty"`
	FetchDir string   `json:"fetch_dir,omitempty"`
	// Timeout bounds a step that has little to do. One that reads or writes a whole
	// tree gets ten times as long.
	Timeout time.Duration `json:"timeout"`
	// Named are the relative paths in the command, which are sent if only git ignores them.
	Named []string `json:"named,omitempty"`

	// The rest concern a job that runs. Name, Login and Batch are as in its Ledger.
	Name  string          `json:"-"`
	Login json.RawMessage `json:"-"`
	Batch Batch           `json:"-"`
	// ResumeFrom is the id or the name of the job whose files the ranks start from, if any.
	ResumeFrom string `json:"-"`
	// SetsUp says that the job has --setup.
	SetsUp bool `json:"-"`
	// Requeues says that the job has --requeue.
	Requeues  bool       `json:"-"`
	Losses    *Losses    `json:"-"`
	Locations *Locations `json:"-"`
}

// origin is the directory on the user's machine.
func (c *Config) origin() string { return cmp.Or(c.CopyOf, c.Dir) }

// isOrigin reports whether a path is a name of that directory.
func (c *Config) isOrigin(dir string) bool {
	resolved, _ := filepath.EvalSymlinks(dir)
	return dir == c.origin() || slices.Contains(c.origins(), resolved)
}

// origins are its names: as it was given, and with no link in it.
func (c *Config) origins() []string {
	if resolved, err := filepath.EvalSymlinks(c.origin()); err == nil && resolved != c.origin() {
		return []string{c.origin(), resolved}
	}
	return []string{c.origin()}
}

// FetchedName is that of Config.FetchDir. No directory of that name is sent.
const FetchedName = "gorun-fetched"

// Open returns the request for the snapshot of a job. Its tree has the name of the
// user's directory, which some programs take for the project's.
func (c *Config) Open(id string) Request {
	name := filepath.Base(c.Dir)
	if name == "/" || name == metaDir || strings.HasPrefix(name, replacedPrefix) {
		name = "work"
	}
	return Request{Open: &Open{ID: id, Name: name, Under: c.Under, Origins: c.origins(), Venv: lookup.Value(c.Environ, "VIRTUAL_ENV")}}
}

var units = []string{"B", "KiB", "MiB", "GiB", "TiB"}

// ParseSize reads a size such as 800M, 1.5G or 2GiB. Each unit is 1024 of the last.
func ParseSize(text string) (int64, error) {
	number := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text)), "B"), "I")
	scale := 1.0
	for i, unit := range units[1:] {
		if before, found := strings.CutSuffix(number, unit[:1]); found {
			number, scale = before, math.Pow(1024, float64(i+1))
			break
		}
	}
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	value *= scale
	if err == nil && value >= 1 && value < 1<<60 {
		return int64(value), nil
	}
	return 0, fmt.Errorf("want a size such as 800M or 2G, not %q", text)
}

// amount describes the files and links among entries.
func amount(entries []Entry) string {
	files, bytes := 0, int64(0)
	for _, e := range entries {
		if !e.Mode.IsDir() {
			files, bytes = files+1, bytes+e.Size
		}
	}
	if files == 1 {
		return "1 file (" + visible.Size(bytes) + ")"
	}
	return fmt.Sprintf("%d files (%s)", files, visible.Size(bytes))
}
