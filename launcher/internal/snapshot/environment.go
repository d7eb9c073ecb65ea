package snapshot

import (
	"cmp"
	"path/filepath"
	"strings"
)

// Variables returns what ranks that start in the copy must have set, given the
// PYTHONPATH that they would get. An entry that names a directory of the user's that
// was sent is pointed at the copy. It would otherwise find nothing, or files that can
// still be edited.
func (c Copy) Variables(config *Config, pythonPath string) []string {
	origin := cmp.Or(config.CopyOf, config.Dir)
	resolved, _ := filepath.EvalSymlinks(origin)
	entries := filepath.SplitList(pythonPath)
	for i, entry := range entries {
		for _, dir := range []string{origin, resolved} {
			relative, err := filepath.Rel(dir, entry)
			if _, sent := c.manifest.find(relative); err == nil && filepath.IsAbs(entry) && (sent || relative == ".") {
				entries[i] = filepath.Join(c.Dir, relative)
			}
		}
	}
	if changed := strings.Join(entries, ":"); changed != pythonPath {
		return []string{"PYTHONPATH=" + changed}
	}
	return nil
}
