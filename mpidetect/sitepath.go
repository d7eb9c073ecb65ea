package mpidetect

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// installation is where a Python keeps its packages. It is worked out from the
// files, because starting Python can take longer than starting the whole job.
type installation struct {
	// base is the directory of the Python installation. prefix is the virtual environment's if there
	// is one, and otherwise equals base.
	prefix, base string
	// name is the library directory's, such as "python3.12".
	name string
	// sealed says that a virtual environment hides the base's and user's packages.
	sealed bool
}

func findInstallation(python string) installation {
	real := resolve(python)
	in := installation{base: filepath.Join(real, "../.."), name: filepath.Base(real)}
	in.prefix = in.base
	if config := readText(filepath.Join(python, "../../pyvenv.cfg")); config != "" {
		in.prefix, in.sealed = filepath.Join(python, "../.."), true
		for line := range strings.Lines(config) {
			key, value, _ := strings.Cut(line, "=")
			value = strings.TrimSpace(value)
			switch strings.TrimSpace(key) {
			case "home":
				in.base = filepath.Dir(value)
			case "include-system-site-packages":
				in.sealed = !strings.EqualFold(value, "true")
			}
		}
	}
	// A copy of the interpreter need not have its version in its name.
	if dirs := list(filepath.Join(in.prefix, "lib"), "python3.*"); !strings.Contains(in.name, ".") && len(dirs) > 0 {
		in.name = filepath.Base(resolve(dirs[len(dirs)-1]))
	}
	in.name = strings.TrimRight(in.name, "dm")
	return in
}

// searchPath returns sys.path, without the script's directory and the standard
// library, for an interpreter with these one-letter options.
func (in installation) searchPath(s System, options string) []string {
	var path, sites []string
	if !strings.ContainsAny(options, "EI") {
		path = s.searchPath("PYTHONPATH")
	}
	if in.prefix != in.base {
		sites = in.sites(in.prefix)
	}
	if !in.sealed {
		if !strings.ContainsAny(options, "sI") && s.getenv("PYTHONNOUSERSITE") == "" {
			user := cmp.Or(s.getenv("PYTHONUSERBASE"), filepath.Join(s.getenv("HOME"), ".local"))
			sites = append(sites, filepath.Join(user, "lib", in.name, "site-packages"))
		}
		sites = slices.Concat(sites, in.sites(filepath.Join(in.base, "local")), in.sites(in.base))
	}
	for _, site := range sites {
		path = append(path, site)
		for _, file := range list(site, "*.pth") {
			for line := range strings.Lines(readText(file)) {
				line = strings.TrimSpace(line)
				if line != "" && line[0] != '#' && !strings.HasPrefix(line, "import ") {
					path = append(path, System{Dir: site}.abs(line))
				}
			}
		}
	}
	return path
}

// sites returns the directories of packages under a prefix. It covers the layouts of
// python.org, Red Hat and Debian.
func (in installation) sites(prefix string) []string {
	return within([]string{prefix}, "lib64/"+in.name+"/site-packages", "lib/"+in.name+"/site-packages",
		"lib/"+in.name+"/dist-packages", "lib/python3/dist-packages")
}

// behindShim returns the interpreter that a pyenv shim stands for. Any other
// path comes back unchanged.
func (s System) behindShim(path string) string {
	shims, name := filepath.Split(path)
	if filepath.Base(shims) != "shims" {
		return path
	}
	root := filepath.Join(shims, "..")
	versions := strings.ReplaceAll(s.getenv("PYENV_VERSION"), ":", " ")
	for dir, last := s.abs("."), ""; versions == "" && dir != last; dir, last = filepath.Dir(dir), dir {
		versions = readText(filepath.Join(dir, ".python-version"))
	}
	var dirs []string
	for version := range strings.FieldsSeq(cmp.Or(versions, readText(filepath.Join(root, "version")))) {
		dirs = append(dirs, filepath.Join(root, "versions", version, "bin"))
		dirs = append(dirs, within(list(filepath.Join(root, "versions"), version+".*"), "bin")...)
	}
	system := slices.DeleteFunc(s.searchPath("PATH"), func(dir string) bool { return dir == filepath.Clean(shims) })
	return cmp.Or(first(isExecutable, within(append(dirs, system...), name)...), path)
}
