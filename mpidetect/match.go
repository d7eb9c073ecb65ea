package mpidetect

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
)

// Fits reports whether m starts a program that uses library as one job. If it
// does not, every rank may run as a job of its own and exit 0.
func (m *Mpirun) Fits(library *Library) bool {
	return library.Family != "" && m.Family.dialect().fits(m, library)
}

// SameDialect reports whether other takes the command lines that m does.
func (m *Mpirun) SameDialect(other *Mpirun) bool {
	return m.Family == other.Family && (m.Family != OpenMPI || (m.major() >= 5) == (other.major() >= 5))
}

// WorksWith reports whether m can use the daemons of other, on another host.
// Before version 5, Open MPI refuses those of any other release.
func (m *Mpirun) WorksWith(other *Mpirun) bool {
	return m.SameDialect(other) && (m.Family != OpenMPI || m.major() >= 5 || m.Version == other.Version)
}

// Match returns an mpirun that fits library, or nil. It tries onPath, which is
// Detect's answer or nil, then the library's own, then the rest of PATH.
func (s System) Match(ctx context.Context, library *Library, onPath *Mpirun) *Mpirun {
	if library.Family == "" {
		return nil
	}
	if onPath != nil && onPath.Fits(library) {
		return onPath
	}
	var dirs []string
	if library.Path != "" && library.Name != "" {
		// Debian's is in lib/TRIPLET, and Intel's in lib/release.
		dirs = within([]string{filepath.Dir(library.Path), filepath.Dir(resolve(library.Path))}, "../bin", "../../bin")
	}
	tried := map[string]bool{}
	if onPath != nil {
		tried[resolve(onPath.Path)] = true
	}
	names := slices.Concat(library.Family.dialect().aliases, []string{"mpirun", "mpiexec"})
	for _, path := range within(append(dirs, s.searchPath("PATH")...), names...) {
		if !isExecutable(path) || tried[resolve(path)] {
			continue
		}
		tried[resolve(path)] = true
		if m, err := s.Detect(ctx, path); err == nil && m.Fits(library) {
			return m
		}
	}
	return nil
}

// Leftovers names the variables that point into an MPI other than the one in
// use, as after changing conda environments. With Spectrum's OPAL_PREFIX, Open
// MPI fails in opal_init. Either argument may be nil.
func (s System) Leftovers(m *Mpirun, library *Library) []string {
	var files, names []string
	// A script may stand for an installation anywhere.
	if m != nil && isELF(m.Path) {
		files = append(files, m.Path, resolve(m.Path))
	}
	if library != nil && library.Path != "" && library.Name != "" {
		files = append(files, library.Path, resolve(library.Path))
	}
	for _, name := range []string{"MPI_ROOT", "OPAL_LIBDIR", "OPAL_PREFIX"} {
		root := s.getenv(name)
		if root == "" || len(files) == 0 {
			continue
		}
		root = s.abs(root)
		if name == "OPAL_LIBDIR" {
			root = filepath.Dir(root)
		}
		if !slices.ContainsFunc(files, func(file string) bool {
			return strings.HasPrefix(file, root+"/") || strings.HasPrefix(file, resolve(root)+"/")
		}) {
			names = append(names, name)
		}
	}
	return names
}
