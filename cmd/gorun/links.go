package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/gorun/gorun/launcher"
)

// This file serves --link and --unlink. Activating a Python environment puts its bin
// directory first on PATH, so only a link in that directory outranks PyTorch's torchrun.

var linkNames = []string{"torchrun", "horovodrun"}

// setAside is the suffix under which a script is kept while a link has its name.
const setAside = ".before-gorun"

// runLinks carries out a command line that has --link or --unlink, and returns the exit status.
func (r *request) runLinks(console launcher.Console) int {
	status, err := exitBadInput, errors.Join(r.err(), r.checkLinks())
	if err == nil {
		status, err = failureIf(r.changeLinks(func(done string) { console.Log.Info().Msg(done) }))
	}
	if err != nil {
		console.Log.Error().Msg(err.Error())
	}
	return status
}

func (r *request) checkLinks() error {
	for _, name := range slices.Concat(r.link, r.unlink) {
		if !slices.Contains(linkNames, name) {
			return fmt.Errorf("--link and --unlink take torchrun or horovodrun, not %q", name)
		}
	}
	if len(r.given) > 1 || len(r.options.Command) > 0 || r.doctor {
		return errors.New("--link and --unlink start no job; give one of them, with no other flag and no program")
	}
	return nil
}

// changeLinks makes or removes the links, and calls say with a message for each.
func (r *request) changeLinks(say func(string)) error {
	// Symbolic links are not resolved, since an upgrade may remove their target.
	self, err := exec.LookPath(os.Args[0])
	if err == nil {
		self, err = filepath.Abs(self)
	}
	if err != nil {
		return err
	}
	dir, err := environmentBin(self)
	if err != nil {
		return err
	}
	change, names := link, r.link
	if names == nil {
		change, names = unlink, r.unlink
	}
	for _, name := range names {
		done, err := change(filepath.Join(dir, name), self)
		if err != nil {
			return err
		}
		say(done)
	}
	return nil
}

// environmentBin returns the bin directory of the Python environment that gorun is
// installed in, or else of the active one.
func environmentBin(self string) (string, error) {
	own := filepath.Dir(filepath.Dir(self))
	if exists(own+"/pyvenv.cfg") || exists(own+"/conda-meta") {
		return filepath.Dir(self), nil
	}
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		if prefix := os.Getenv(variable); prefix != "" {
			return filepath.Join(prefix, "bin"), nil
		}
	}
	return "", errors.New("no Python environment is active; activate a virtual or a conda environment first")
}

func link(path, self string) (done string, _ error) {
	target := self
	if filepath.Dir(self) == filepath.Dir(path) {
		target = filepath.Base(self)
	}
	var err error
	if isLinkToGorun(path, self) {
		err = os.Remove(path)
	} else if exists(path) {
		// One that was set aside before belonged to a package that has since been reinstalled.
		err = os.Rename(path, path+setAside)
	}
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s now runs gorun; gorun --unlink %s undoes that", path, filepath.Base(path)), os.Symlink(target, path)
}

func unlink(path, self string) (done string, _ error) {
	linked, kept := isLinkToGorun(path, self), exists(path+setAside)
	switch {
	case linked && kept:
		return path + " is its package's own again", os.Rename(path+setAside, path)
	case linked:
		return "removed " + path, os.Remove(path)
	case kept:
		// Its package has been reinstalled or removed, and the link with it.
		return path + " is no link to gorun any more", os.Remove(path + setAside)
	}
	return path + " is no link to gorun", nil
}

func isLinkToGorun(path, self string) bool {
	target, err := os.Readlink(path)
	return err == nil && (filepath.Base(target) == "gorun" || filepath.Base(target) == filepath.Base(self))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
