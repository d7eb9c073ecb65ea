package hostinfo

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/xrash/smetrics"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// maxSiblings bounds the search for a similar name, as a directory may hold a data set.
const maxSiblings = 10000

// Reconsider runs on the launcher's machine, with its own directory and the job's command.
// It returns the remedy for a host's problem. If this machine lacks the missing file too, the
// remedy is to check its name, and not to copy it. Local says that the host is this machine.
func (p Problem) Reconsider(dir string, argv []string, local bool) string {
	if p.Missing.Path == "" || len(argv) == 0 {
		return p.Remedy
	}
	path := lookup.Within(dir, argv[0])
	if p.Missing.Script {
		path = scriptPath(dir, argv, nil)
	}
	if _, err := os.Lstat(path); path == "" || !errors.Is(err, fs.ErrNotExist) {
		return p.Remedy
	}
	remedy := "This machine has no such file either."
	if local {
		remedy = "There is no such file."
	}
	if near := nearestPath(filepath.Clean(path)); near != "" {
		return remedy + " Did you mean " + shown(strings.TrimPrefix(near, dir+"/")) + "?"
	}
	return remedy + " Check its name, and the working directory."
}

// nearestPath returns a path that exists, with each missing name replaced by a similar one, or "".
func nearestPath(path string) string {
	if lookup.Exists(path) {
		return path
	} else if filepath.Dir(path) == path {
		return ""
	}
	parent := nearestPath(filepath.Dir(path))
	if !lookup.IsDir(parent) {
		return ""
	}
	dir, err := os.Open(parent)
	if err != nil {
		return ""
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(maxSiblings) // those that could be read will do
	wanted := strings.ToLower(filepath.Base(path))
	// Two letters that changed places count as 2. A short name has no room for more.
	best, least := "", min(len(strings.TrimSuffix(wanted, filepath.Ext(wanted))), 3+len(wanted)/16)
	for _, name := range names {
		distance := smetrics.WagnerFischer(wanted, strings.ToLower(name), 1, 1, 1)
		if name == filepath.Base(path)+".py" {
			distance = 0
		}
		if distance < least || distance == least && name < best {
			best, least = name, distance
		}
	}
	if best == "" {
		return ""
	}
	return filepath.Join(parent, best)
}
