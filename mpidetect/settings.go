package mpidetect

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/shlex"
)

// setting is one line of a config file, written as the variable that means the same.
type setting struct{ entry, file string }

// Configured returns what an MPI would read from this machine's config files,
// and from those that the user's options name, as the NAME=value variables that
// mean the same. Later entries win. installed are the paths of its mpirun and
// its library, either of which may be empty.
func (s System) Configured(family Family, options []string, installed ...string) []string {
	var entries []string
	for _, found := range slices.Concat(s.transportSettings(), s.settings(family, options, installed)) {
		entries = append(entries, found.entry)
	}
	return entries
}

// IsSetting reports whether a variable is one that an MPI or its transports read.
func IsSetting(name string) bool {
	return slices.ContainsFunc(strings.Fields("OMPI_MCA_ PRTE_MCA_ HYDRA_ I_MPI_ MPIR_CVAR_ MPICH_ FI_ UCX_ PSM3_"),
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// RankSettings names those of the variables that would have m bind or place its
// ranks, or give them other variables.
func (m *Mpirun) RankSettings(environ []string) []string {
	return slices.DeleteFunc(strings.Fields(m.Family.dialect().rankSettings), func(name string) bool {
		value := strings.ToLower(System{Environ: environ}.getenv(name))
		return value == "" || listed("none slot 0 off no disable", value)
	})
}

func (s System) settings(family Family, options, installed []string) []setting {
	d := family.dialect()
	if d == nil || d.settings == nil {
		return nil
	}
	var prefixes []string
	for _, path := range installed {
		if !filepath.IsAbs(path) {
			continue
		}
		prefix := filepath.Join(resolve(path), "../..")
		// Debian's libraries are in lib/TRIPLET, and Intel's in lib/release.
		if filepath.Base(prefix) == "lib" {
			prefix = filepath.Dir(prefix)
		}
		if !slices.Contains(prefixes, prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	return d.settings(s, splitOptions(options), prefixes)
}

func (s System) inHome(name string) string {
	if home := s.getenv("HOME"); home != "" {
		return filepath.Join(home, name)
	}
	return ""
}

// configLines returns the lines of a file that are neither blank nor comments.
func (s System) configLines(file string) []string {
	var lines []string
	for line := range strings.Lines(readText(s.abs(file))) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' && !strings.HasPrefix(line, "//") {
			lines = append(lines, line)
		}
	}
	return lines
}

// readSettings reads files, of which the first wins. A line is "NAME = VALUE",
// whose variable begins with prefix, or else mpirun's options.
func (s System) readSettings(prefix string, files ...string) []setting {
	var found []setting
	for _, file := range slices.Backward(files) {
		for _, line := range s.configLines(file) {
			var options []option
			var entries []string
			name, value, ok := strings.Cut(line, "=")
			name, value = strings.TrimSpace(name), strings.TrimSpace(value)
			if line[0] == '-' {
				words, _ := shlex.Split(line) // The MPI reports a line that it cannot read.
				options = splitOptions(words)
			} else if ok {
				entries = []string{prefix + name + "=" + value}
				if name == envList {
					options = []option{{name, []string{value}, []string{name}}}
				}
			}
			for _, entry := range append(entries, s.asVariables(options)...) {
				found = append(found, setting{entry, file})
			}
		}
	}
	return found
}

// hydraVariables maps the options of Hydra and Intel MPI to MPICH's variables
// for the same.
var hydraVariables = map[string]string{
	"iface": "HYDRA_IFACE", "bind-to": "HYDRA_BINDING", "binding": "HYDRA_BINDING", "cpu-bind": "HYDRA_BINDING",
	"f": "HYDRA_HOST_FILE", "hostfile": "HYDRA_HOST_FILE", "machinefile": "HYDRA_HOST_FILE",
	"launcher-exec": "HYDRA_LAUNCHER_EXEC", "bootstrap-exec": "HYDRA_LAUNCHER_EXEC",
}

// asVariables writes options as the variables that mean the same, where there are such.
func (s System) asVariables(options []option) []string {
	var entries []string
	for _, o := range options {
		variables, _ := o.variables(";")
		for _, entry := range variables {
			if strings.Contains(entry, "=") {
				entries = append(entries, entry)
			}
		}
		if o.isParameter() {
			entries = append(entries, o.parameterVariable())
		} else if name := hydraVariables[o.name]; name != "" {
			entries = append(entries, name+"="+o.value())
		}
	}
	return entries
}

// transportSettings reads the files of UCX and libfabric, which most MPIs send through.
func (s System) transportSettings() []setting {
	return s.readSettings("", "ucx.conf", filepath.Join(s.getenv("UCX_CONFIG_DIR"), "ucx.conf"), s.inHome("ucx.conf"),
		"/etc/ucx/ucx.conf", "/etc/libfabric.conf")
}

// openMPISettings follows mca_base_var_cache_files in Open MPI 4.1 and 5.0, and the matching code
// in PRRTE.
func openMPISettings(s System, options []option, prefixes []string) []setting {
	if prefix := s.getenv("OPAL_PREFIX"); prefix != "" {
		prefixes = append([]string{prefix}, prefixes...)
	}
	var dirs []string
	if dir := s.getenv("OPAL_SYSCONFDIR"); dir != "" {
		dirs, prefixes = []string{dir}, nil
	}
	for _, prefix := range prefixes {
		switch {
		case prefix == "/usr": // Debian
			dirs = append(dirs, "/etc/openmpi", "/etc/prrte", "/etc")
		case filepath.Dir(prefix) == "/usr/lib64": // Red Hat
			dirs = append(dirs, list("/etc", filepath.Base(prefix)+"-*")...)
		}
		dirs = append(dirs, filepath.Join(prefix, "etc"))
	}
	given := System{Environ: slices.Concat(s.Environ, s.asVariables(options))}
	parameter := func(name string) string { return given.getenv("OMPI_MCA_" + name) }
	split := func(lists ...string) []string {
		return strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || r == ':' })
	}

	files := append([]string{s.inHome(".openmpi/mca-params.conf")}, within(dirs, "openmpi-mca-params.conf")...)
	if named := cmp.Or(parameter("mca_base_param_files"), parameter("mca_param_files")); named != "" {
		files = split(named)
	}
	tuning := split(parameter("mca_base_envar_file_prefix"), parameter("mca_base_param_file_prefix"))
	for _, o := range options {
		if o.name == "tune" || o.name == "am" {
			tuning = append(tuning, split(o.value())...)
		}
	}
	for _, name := range slices.Backward(tuning) {
		files = slices.Concat([]string{name}, within(prefixes, "share/openmpi/amca-param-sets/"+name), files)
	}

	var found []setting
	for _, file := range slices.Backward(within(dirs, "openmpi-default-hostfile", "prte-default-hostfile")) {
		if len(s.configLines(file)) > 0 {
			found = append(found, setting{"OMPI_MCA_orte_default_hostfile=" + file, file})
		}
	}
	return slices.Concat(found,
		s.readSettings("PRTE_MCA_", append([]string{s.inHome(".prte/mca-params.conf")}, within(dirs, "prte-mca-params.conf")...)...),
		s.readSettings("OMPI_MCA_", append(within(dirs, "openmpi-mca-params-override.conf"), files...)...))
}

// hydraSettings reads only the first file that exists, as MPICH's Hydra does.
func hydraSettings(s System, _ []option, prefixes []string) []setting {
	files := append([]string{s.abs(s.getenv("HYDRA_CONFIG_FILE")), s.inHome(".mpiexec.hydra.conf")}, within(prefixes, "etc/mpiexec.hydra.conf")...)
	if slices.Contains(prefixes, "/usr") {
		files = append(files, "/etc/mpich/mpiexec.hydra.conf")
	}
	return s.readSettings("", first(isFile, files...))
}

func intelSettings(s System, _ []option, prefixes []string) []setting {
	if root := s.getenv("I_MPI_ROOT"); root != "" {
		prefixes = []string{root}
	}
	return s.readSettings("", append([]string{"mpiexec.conf", s.inHome(".mpiexec.conf")}, within(prefixes, "etc/mpiexec.conf", "intel64/etc/mpiexec.conf")...)...)
}
