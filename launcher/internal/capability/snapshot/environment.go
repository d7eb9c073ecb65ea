package snapshot

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// searchPaths are the variables that say where code is found.
var searchPaths = []string{"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}

// Variables returns what ranks that start in the copy must have set, given the
// environment that they would get. An entry of a search path that names something that
// was sent is pointed at the copy. It would otherwise find nothing, or files that can
// still be edited.
func (c Copy) Variables(config *Config, environ []string) (changed []string) {
	origin := cmp.Or(config.CopyOf, config.Dir)
	resolved, _ := filepath.EvalSymlinks(origin)
	for _, name := range searchPaths {
		value := lookup.Value(environ, name)
		entries := filepath.SplitList(value)
		for i, entry := range entries {
			relative := relativeTo(entry, origin, resolved)
			if _, sent := c.manifest.find(relative); sent || relative == "." {
				entries[i] = filepath.Join(c.Dir, relative)
			}
		}
		if joined := strings.Join(entries, ":"); joined != value {
			changed = append(changed, name+"="+joined)
		}
	}
	return changed
}

// relativeTo turns a full path into one that is relative to a directory, given the
// directory's names. It returns "" for any other path, and for one that lies outside.
func relativeTo(path string, dirs ...string) string {
	for _, dir := range dirs {
		if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsAbs(path) && filepath.IsLocal(relative) {
			return relative
		}
	}
	return ""
}
