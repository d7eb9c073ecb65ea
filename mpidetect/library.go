package mpidetect

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// Library is the MPI library that a program uses.
type Library struct {
	// Family is empty for an MPI that gorun does not know.
	Family Family
	// Name is the shared library's name, and empty if it is linked statically.
	Name string
	// Path is empty if the library is not on this machine. The other fields are then guessed from its
	// name.
	Path string
	// PMI1 says that the library can join a job through a PMI-1 server. PMIx says that it links the
	// PMIx client.
	PMI1, PMIx bool
	// NeedsIPv4 says that it sends through the TCP module of MPICH's ch3, which has no IPv6.
	NeedsIPv4 bool

	// Needed names the libraries that it links in turn.
	Needed []string
}

// String names the library for a message: "MPICH (/opt/lib/libmpi.so.12)".
func (l *Library) String() string {
	return cmp.Or(string(l.Family), "an unknown MPI") + " (" + cmp.Or(l.Path, l.Name) + ")"
}

func (l *Library) needs(prefix string) bool {
	return slices.ContainsFunc(l.Needed, func(name string) bool { return strings.HasPrefix(name, prefix) })
}

func isMPIName(name string) bool {
	return strings.HasPrefix(name, "libmpi.so") || strings.HasPrefix(name, "libmpi_abi.so") || dialectOfName(name) != nil
}

func dialectOfName(name string) *dialect {
	return findDialect(func(d *dialect) bool {
		return slices.ContainsFunc(d.libraries, func(pattern string) bool {
			ok, _ := filepath.Match(pattern, name)
			return ok
		})
	})
}

// pmiClient is a string in every PMI-1 client.
const pmiClient = "PMI_FD\x00"

// identify says which MPI a library is. It goes by the text of MPI_Get_library_version,
// because several families share the name libmpi.so.12.
func identify(name string, o object) *Library {
	text := section(o.path, ".rodata")
	l := &Library{Name: name, Path: o.path, Needed: o.needed}
	d := cmp.Or(findDialect(func(d *dialect) bool { return d.signs(text) }), dialectOfName(name))
	l.PMIx = l.needs("libpmix.")
	l.NeedsIPv4 = d != nil && d.family == MPICH && bytes.Contains(text, []byte("MPID_nem_tcp_get_business_card\x00")) &&
		!l.needs("libfabric.") && !l.needs("libmxm.")
	if d != nil {
		l.Family = d.family
		l.PMI1 = d.pmi1 && (text == nil || bytes.Contains(text, []byte(pmiClient)))
	}
	return l
}

// staticMPI returns the MPI library that is linked into a program, or nil.
// The linker drops the version text unless it is used, so this goes by names
// that MPI_Init's own messages hold.
func staticMPI(program object) *Library {
	// A Go program that imports this package holds every one of these strings.
	if section(program.path, ".go.buildinfo") != nil {
		return nil
	}
	text := section(program.path, ".rodata")
	d := findDialect(func(d *dialect) bool { return d.staticMark != "" && bytes.Contains(text, []byte(d.staticMark)) })
	if d == nil {
		return nil
	}
	return &Library{Family: d.family, Path: program.path, PMI1: d.pmi1 && bytes.Contains(text, []byte(pmiClient))}
}
