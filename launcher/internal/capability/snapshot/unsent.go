package snapshot

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// This file says what was not sent, when that may be why something is missing on a host.

// maxOmissions bounds the paths that are remembered.
const maxOmissions = 20_000

// An omission is a path that a line of an ignore file has held back.
type omission struct {
	path, why string
	isDir     bool
}

type omissions []omission

// omit notes nothing without a reason, as for gorun's own files.
func (l *Listing) omit(path string, isDir bool, why string) {
	if why != "" && len(l.leftOut) < maxOmissions {
		l.leftOut = append(l.leftOut, omission{path, strings.TrimPrefix(why, l.dir+"/"), isDir})
	}
}

// covering returns the omission of a path or of a directory above it, or nil.
func (all omissions) covering(path string) *omission {
	if i := slices.IndexFunc(all, func(o omission) bool { return strings.HasPrefix(path+"/", o.path+"/") }); i >= 0 {
		return &all[i]
	}
	return nil
}

// ofModule returns the omission of a Python module's file or directory, at any depth, or nil.
func (all omissions) ofModule(module string) *omission {
	wanted := "/" + strings.ReplaceAll(module, ".", "/")
	for i, o := range all {
		dir, name := filepath.Split("/" + o.path)
		stem, _, _ := strings.Cut(name, ".")
		isCode := o.isDir && name == stem || slices.Contains([]string{".py", ".so"}, filepath.Ext(name))
		if isCode && strings.HasSuffix(dir+stem, wanted) {
			return &all[i]
		}
	}
	return nil
}

func (o omission) shown() string {
	if o.isDir {
		return o.path + "/"
	}
	return o.path
}

var wildcards = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (o omission) String() string {
	return fmt.Sprintf("%s exists here, but --sync left it out because of %s. The line !/%s in %s sends it.", o.shown(), o.why, wildcards.Replace(o.shown()), ownIgnoreFile)
}

// Files lists what is sent, and what an ignore file leaves out.
func (l *Listing) Files() (sent, leftOut []string) {
	for _, e := range l.entries {
		if !e.Mode.IsDir() {
			sent = append(sent, e.Path)
		}
	}
	for _, o := range l.leftOut {
		leftOut = append(leftOut, o.shown()+", because of "+o.why)
	}
	return sent, leftOut
}

// aboutVenv says why the host lacks the user's Python packages, if that is for want of their
// virtual environment.
func (c Copy) aboutVenv(config *Config) string {
	venv := lookup.Value(config.Environ, "VIRTUAL_ENV")
	if !c.lacksVenv || relativeTo(venv, config.origins()...) == "" {
		return ""
	}
	return fmt.Sprintf("The virtual environment %s is only on this machine, and is of no use in a snapshot. "+
		"Make one on each host with --setup, or start the ranks through its tool, as in gorun --sync uv run python train.py.", venv)
}

// explain corrects the remedies of the problems that a host has found before the start.
func (c Copy) explain(config *Config, problems []hostinfo.Problem) {
	hostinfo.UnderSync(problems, c.Dir)
	for i, p := range problems {
		if o := c.leftOut.covering(relativeTo(p.Missing.Path, c.Dir)); o != nil {
			problems[i].Remedy = "The path " + o.String()
		} else if text := c.aboutVenv(config); text != "" && p.Missing.Path == "" {
			problems[i].Remedy = text + " Otherwise: " + p.Remedy
		}
	}
}

var (
	missingModule = lazy.Regexp(`No module named '?([\w.]+)|cannot import name '(\w+)' from '([\w.]+)'`)
	missingFile   = lazy.Regexp(`(?i)no such file|not found|NotFoundError|does not exist|can(not|'t) (open|find)`)
)

// explainFailure reads a rank's last words for something that it missed, and that was not sent.
func (c *copies) explainFailure(r *cluster.Running) {
	c.mu.Lock()
	brought := c.holders[r.Host.Name].Copy
	c.mu.Unlock()
	if brought.frozen == nil {
		return
	}
	// The hook must not wait for the user's disk, where the paths are looked up.
	lines := r.Tail.Stderr()
	c.hints.Go(func() {
		for _, line := range lines {
			if hint := brought.hint(c.config, line); hint != "" {
				if _, said := c.said.LoadOrStore(hint, true); !said {
					c.Fleet.Log.Warn().Msg(hint)
				}
			}
		}
	})
}

func (c Copy) hint(config *Config, line string) string {
	if match := missingModule().FindStringSubmatch(line); match != nil {
		module := match[1]
		if module == "" {
			module = match[3] + "." + match[2]
		}
		if o := c.leftOut.ofModule(module); o != nil {
			return o.String()
		}
		return c.aboutVenv(config)
	}
	if !missingFile().MatchString(line) {
		return ""
	}
	for word := range strings.FieldsFuncSeq(line, func(c rune) bool { return strings.ContainsRune(" \t'\"`‘’:,()", c) }) {
		path := filepath.Clean(word)
		if filepath.IsAbs(path) {
			path = relativeTo(path, c.Dir)
		}
		if o := c.leftOut.covering(path); o != nil && exists(config.Dir, path) {
			return o.String()
		}
	}
	return ""
}

// namedLimit is the size up to which a file that git ignores is sent because the command names it.
const namedLimit = 10 << 20

// isNamed reports whether the command names a small file, or one below a directory.
func (s *scanner) isNamed(relative string, child fs.DirEntry) bool {
	return slices.ContainsFunc(s.config.Named, func(path string) bool {
		if path != relative && (!child.IsDir() || !strings.HasPrefix(path, relative+"/")) {
			return false
		}
		info, err := os.Lstat(filepath.Join(s.dir, path))
		return err == nil && info.Mode().IsRegular() && info.Size() <= namedLimit
	})
}
