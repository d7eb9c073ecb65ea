package mpidetect

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// maxSection is the largest section that is searched. An MPI library's
	// strings take about a megabyte.
	maxSection = 16 << 20
	// maxObjects bounds the search through a program's shared libraries.
	maxObjects = 200
)

// object is an ELF file's entry in the dynamic loader's search.
type object struct {
	path    string
	machine elf.Machine
	needed  []string
	// rpath includes that of the objects which led to this one, as in ld.so(8).
	rpath, runpath []string
}

func readObject(path string, inherited []string) (object, bool) {
	if !isFile(path) {
		return object{}, false
	}
	f, err := elf.Open(path)
	if err != nil {
		return object{}, false
	}
	defer func() { _ = f.Close() }()
	origin := filepath.Dir(resolve(path))
	dirs := func(tag elf.DynTag) []string {
		values, _ := f.DynString(tag) // A damaged table names nothing.
		expand := strings.NewReplacer("$ORIGIN", origin, "${ORIGIN}", origin)
		return filepath.SplitList(expand.Replace(strings.Join(values, ":")))
	}
	o := object{path: path, machine: f.Machine, rpath: append(dirs(elf.DT_RPATH), inherited...), runpath: dirs(elf.DT_RUNPATH)}
	o.needed, _ = f.DynString(elf.DT_NEEDED)
	return o, true
}

// section returns the content of one of a file's sections, or nil.
func section(path, name string) []byte {
	f, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	s := f.Section(name)
	if s == nil || s.Size > maxSection {
		return nil
	}
	data, _ := s.Data()
	return data
}

// loader finds shared libraries in the order of ld.so(8), running nothing.
type loader struct {
	userDirs, systemDirs []string
}

func newLoader(s System) loader {
	return loader{s.searchPath("LD_LIBRARY_PATH"), append(configuredDirs("/etc/ld.so.conf", 0), "/lib64", "/usr/lib64", "/lib", "/usr/lib")}
}

func configuredDirs(file string, depth int) []string {
	var dirs []string
	for line := range strings.Lines(readText(file)) {
		line, _, _ = strings.Cut(line, "#")
		switch words := strings.Fields(line); {
		case len(words) == 1:
			dirs = append(dirs, words[0])
		case len(words) == 2 && words[0] == "include" && depth < 4:
			pattern := System{Dir: filepath.Dir(file)}.abs(words[1])
			for _, included := range list(filepath.Split(pattern)) {
				dirs = append(dirs, configuredDirs(included, depth+1)...)
			}
		}
	}
	return dirs
}

func (l loader) find(name string, user object) (object, bool) {
	dirs := slices.Concat(l.userDirs, user.runpath, l.systemDirs)
	if len(user.runpath) == 0 {
		dirs = slices.Concat(user.rpath, dirs)
	}
	paths := within(dirs, name)
	if filepath.IsAbs(name) {
		paths = []string{name}
	}
	for _, path := range paths {
		if o, ok := readObject(path, user.rpath); ok && o.machine == user.machine {
			return o, true
		}
	}
	return object{}, false
}

// linkedMPI returns the MPI library that root loads, directly or through other
// libraries, or nil.
func (l loader) linkedMPI(root object) *Library {
	seen := map[string]bool{}
	for queue := []object{root}; len(queue) > 0; queue = queue[1:] {
		user := queue[0]
		if library := l.neededMPI(user); library != nil {
			return library
		}
		for _, name := range user.needed {
			if seen[name] || len(seen) >= maxObjects {
				continue
			}
			seen[name] = true
			if o, ok := l.find(name, user); ok {
				queue = append(queue, o)
			}
		}
	}
	return nil
}

// neededMPI returns the MPI library that user itself names, or nil.
func (l loader) neededMPI(user object) *Library {
	for _, name := range user.needed {
		if isMPIName(filepath.Base(name)) {
			o, _ := l.find(name, user)
			return identify(filepath.Base(name), o)
		}
	}
	return nil
}
