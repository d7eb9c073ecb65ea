package snapshot

import (
	_ "embed"
	"os"
	"path/filepath"
	"slices"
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
	origins := config.origins()
	for _, name := range searchPaths {
		value := lookup.Value(environ, name)
		entries := filepath.SplitList(value)
		for i, entry := range entries {
			relative := relativeTo(entry, origins...)
			if _, sent := c.find(relative); sent || relative == "." {
				entries[i] = filepath.Join(c.Dir, relative)
			}
		}
		if name == "PYTHONPATH" && c.hasPython() {
			entries = slices.Insert(entries, 0, snapshotDir(filepath.Dir(c.Dir)).meta("python"))
		}
		if joined := strings.Join(entries, ":"); joined != value {
			changed = append(changed, name+"="+joined)
		}
	}
	return changed
}

func (m *manifest) hasPython() bool {
	return slices.ContainsFunc(m.entries, func(e Entry) bool { return strings.HasSuffix(e.Path, ".py") })
}

//go:embed sitecustomize.py
var siteCustomize []byte

// providePython makes the directory that Variables puts on PYTHONPATH, unless it is there.
func (d snapshotDir) providePython(tree string, origins []string) error {
	if exists(d.meta("python"), "sitecustomize.py") {
		return nil
	}
	if err := os.MkdirAll(d.meta("python"), 0o700); err != nil {
		return err
	}
	if err := replaceFile(d.meta("python/paths"), []byte(strings.Join(append([]string{tree}, origins...), "\x00"))); err != nil {
		return err
	}
	return replaceFile(d.meta("python/sitecustomize.py"), siteCustomize)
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
