package snapshot

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// This file makes the paths in a command, and in links, mean in a snapshot what they meant
// in the user's directory.

// splitPath returns the part of a word that may be a path, as in --config=PATH, and what comes before.
func splitPath(word string) (before, path string) {
	if name, value, found := strings.Cut(word, "="); found && !strings.Contains(name, "/") {
		return name + "=", value
	}
	return "", word
}

// relative returns a path of the command from the user's directory, or "" for a full one outside.
func (c *Config) relative(path string) string {
	if filepath.IsAbs(path) {
		return relativeTo(path, c.origins()...)
	} else if path == "" {
		return ""
	}
	return filepath.Clean(path)
}

// NamedBy returns the relative paths in a command, for Config.Named. A full path is not among them, as
// it may well lead to the same file on the hosts.
func NamedBy(command []string) (named []string) {
	for _, word := range command {
		if _, path := splitPath(word); filepath.IsLocal(path) {
			named = append(named, filepath.Clean(path))
		}
	}
	return named
}

// sends reports whether a path is that of a file that is sent, or of a directory with one.
func (l *Listing) sends(relative string) bool {
	return relative == "." || slices.ContainsFunc(l.entries, func(e Entry) bool {
		return !e.Mode.IsDir() && strings.HasPrefix(e.Path+"/", relative+"/")
	})
}

// anchorLinks has the links that give the full path of something that is sent lead to its copy.
func (l *Listing) anchorLinks(c *Config) {
	for i, e := range l.entries {
		if !e.isLink() {
			continue
		}
		if target := relativeTo(e.Content, l.dir, c.Dir); target != "" && l.sends(target) {
			l.entries[i].Content = withinTree(e, l.dir, c.Dir)
		}
	}
}

// Adapt returns the command for ranks that start in a snapshot, in which a full path to something
// that is sent has become a relative one. The notes say so. The warnings name the words and
// links that will find nothing there.
func (l *Listing) Adapt(c *Config, command []string) (adapted, notes, warnings []string) {
	adapted = slices.Clone(command)
	for i, word := range command {
		before, path := splitPath(word)
		relative := c.relative(path)
		omitted := l.leftOut.covering(relative)
		switch full := filepath.IsAbs(path); {
		case relative == "":
		case full && l.sends(relative):
			adapted[i] = before + strings.TrimSuffix("./"+relative, "/.")
			if strings.HasSuffix(path, "/") {
				adapted[i] += "/"
			}
			notes = append(notes, fmt.Sprintf("--sync: the ranks get %s for %s, so that it names the snapshot's copy", adapted[i], word))
		case full:
		case i == 0 && !strings.Contains(path, "/"):
		case omitted != nil && exists(l.dir, relative):
			warnings = append(warnings, "the command names "+path+": "+omitted.String())
		case !filepath.IsLocal(relative) && exists(l.dir, relative):
			warnings = append(warnings, fmt.Sprintf("--sync: %s is outside the directory that is sent, so the ranks will not find it; "+
				"give a full path that exists on the hosts, or use --resume-from for an earlier job's files", path))
		default:
			for _, origin := range c.origins() {
				if _, rest, found := strings.Cut(word, origin+"/"); found && l.sends(filepath.Clean(strings.Fields(rest + " .")[0])) {
					warnings = append(warnings, fmt.Sprintf("--sync: %s in the command is not the snapshot; use relative paths there", origin))
				}
			}
		}
	}
	var loose []string
	for _, e := range l.entries {
		if e.isLink() && !filepath.IsAbs(e.Content) && !filepath.IsLocal(filepath.Join(filepath.Dir(e.Path), e.Content)) {
			loose = append(loose, e.Path)
		}
	}
	if loose != nil {
		warnings = append(warnings, "--sync: links that lead out of the directory by a relative path lead nowhere in a snapshot: "+some(loose))
	}
	return adapted, notes, slices.Compact(warnings)
}
