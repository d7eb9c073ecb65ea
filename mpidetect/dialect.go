package mpidetect

import (
	"bytes"
	"regexp"
	"slices"
)

// Family names an MPI implementation.
type Family string

// dialects lists every implementation. The first match wins, so one that
// derives from another, and may quote its name, comes before it.
func dialects() []*dialect {
	return []*dialect{
		spectrum(),
		openMPI(),
		intel(),
		pals(),
		mvapich(),
		mpich(),
	}
}

// dialect is all that is particular to one implementation.
type dialect struct {
	family Family
	// parent, if set, is the family whose launcher and config files it shares.
	parent Family
	// banner matches the output of mpirun --version. Its group is the version.
	banner string
	// aliases are the names of its mpirun where several MPIs share a directory.
	aliases []string

	// libraries are patterns for the names of its shared library.
	libraries []string
	// signatures are found in the library's read-only data. staticMark is found in that of a program
	// that links it statically.
	signatures []string
	staticMark string
	// pmi1 says that its library is usually built with a PMI-1 client.
	pmi1 bool
	// fits says whether one of its launchers can start a program with a library.
	fits func(*Mpirun, *Library) bool

	rankVariable  string
	noRemoteShell bool
	// command adds gorun's options, which the user's and the task then follow.
	command func(*Mpirun, *builder) error
	// network adds one host's variables.
	network func(b *builder, link Link)
	// tcp adds the variables that keep it off InfiniBand and the like.
	tcp func(*builder)
	// settings reads its config files, given the user's options and the
	// directories in which it is installed.
	settings func(s System, options []option, prefixes []string) []setting
	// rankSettings are the variables that Mpirun.RankSettings looks at.
	rankSettings string

	// abort matches its library's report of an MPI_Abort. Its group is the code.
	abort func() *regexp.Regexp
	// lostPeer holds phrases, in lower case, by which its library says that another rank has gone.
	// fatalLostPeer ends the first line of a longer report.
	lostPeer      []string
	fatalLostPeer string
	// relayed implements Mpirun.Relayed.
	relayed func(previous, line string) (int, []string)
}

func findDialect(test func(*dialect) bool) *dialect {
	all := dialects()
	if i := slices.IndexFunc(all, test); i >= 0 {
		return all[i]
	}
	return nil
}

// dialect returns nil for a family that gorun does not know.
func (f Family) dialect() *dialect {
	return findDialect(func(d *dialect) bool { return d.family == f })
}

func (d *dialect) signs(data []byte) bool {
	return slices.ContainsFunc(d.signatures, func(s string) bool { return bytes.Contains(data, []byte(s)) })
}

func sameFamily(m *Mpirun, l *Library) bool { return m.Family == l.Family }
