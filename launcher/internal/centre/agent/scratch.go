package agent

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

func (a *Agent) makeScratch(m wire.Scratch) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Mkdir(m.Dir, 0o700); err != nil {
		// Hosts may share the directory, but only with each other.
		if info, statErr := os.Lstat(m.Dir); errors.Is(err, os.ErrExist) && statErr == nil && info.IsDir() && mine(info) {
			return nil
		}
		return err
	}
	a.host.Guard.Own(m.Dir)
	a.mu.Lock()
	a.scratch = append(a.scratch, m.Dir)
	a.mu.Unlock()
	errs := []error{os.Symlink(self, filepath.Join(m.Dir, "gorun"))}
	for path, content := range m.Files {
		errs = append(errs, os.WriteFile(path, []byte(content), 0o600))
	}
	return errors.Join(errs...)
}

// sweepAfterOthers ends and removes what killed agents have left. A directory that is not
// the user's is not gorun's, whatever its name.
func sweepAfterOthers(m wire.Sweep) (err error) {
	for _, mark := range m.Marks {
		proctree.Kill(func() []proctree.Process { return proctree.Marked(markVariable + "=" + mark) })
	}
	for _, dir := range m.Dirs {
		if info, statErr := os.Lstat(dir); statErr == nil && info.IsDir() && mine(info) {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

func (g *generation) endTools() {
	g.awaitStarts()
	g.sweep(nil, func() bool { return false })
	g.agent.forgetTools()
}

func mine(file os.FileInfo) bool {
	return file.Sys().(*syscall.Stat_t).Uid == uint32(os.Geteuid())
}

// forgetTools takes away what served the tools, which have ended.
func (a *Agent) forgetTools() {
	a.mu.Lock()
	a.standIns.close()
	dirs := a.scratch
	a.scratch = nil
	a.mu.Unlock()
	removeOwned(a.host.Guard, dirs)
}

func removeOwned(guard Guard, paths []string) {
	for _, path := range paths {
		if os.RemoveAll(path) == nil {
			guard.Disown(path)
		}
	}
}
