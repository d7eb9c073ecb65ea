package site

import (
	"cmp"
	"context"
	"hash/crc32"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// MPI is the part of a Recipe that concerns the job's MPI, if it has one.
type MPI struct {
	Family mpidetect.Family
	// Installed is the path of one of its files, such as the program's library, if any
	// is known. Its config files are found from there.
	Installed string
	// MaybeMPICH says that the program may hide an MPI of MPICH's kind instead.
	MaybeMPICH bool
	// NeedsIPv4 says that the program's library cannot send over IPv6.
	NeedsIPv4 bool
	// Args are the user's options for mpirun. Environ holds the variables that
	// ranks have on the launcher's machine.
	Args, Environ []string
	TCP           bool

	// Mpirun is set if an mpirun starts the stand-ins. Stamp is the Fingerprint of the
	// launcher's copy.
	Mpirun *mpidetect.Mpirun
	Stamp  uint32
	// Configured is what the config files on the launcher's machine say, as NAME=value.
	Configured []string
	// AddsPaths says that ranks need the directories that the mpirun puts on PATH
	// and the library path.
	AddsPaths bool

	// AsOpenMPI gives ranks the variables by which Open MPI would have told them
	// their place.
	AsOpenMPI bool
}

// MPIReport is what a host knows of the job's MPI.
type MPIReport struct {
	// Configured is what its config files say. Login is what its own environment
	// adds to the launcher's. Both are NAME=value.
	Configured, Login []string
	// Other is the host's mpirun, if that is not a copy of the launcher's.
	Other *mpidetect.Mpirun
}

// Fingerprint tells builds of a program apart by its first page, which holds the
// linker's id for the build. It is zero for a file that cannot be read.
func Fingerprint(path string) uint32 {
	return crc32.ChecksumIEEE([]byte(cmdline.ReadStart(path, 4096)))
}

// report reads this host's settings. It runs mpirun only if that differs from
// the launcher's, so a healthy start pays nothing.
func (m MPI) report(dir string, env environ.Env) (r MPIReport) {
	if m.Family == "" {
		return r
	}
	system, installed := mpidetect.System{Dir: dir, Environ: env.List(), DisableCache: true}, []string{m.Installed}
	if m.Mpirun != nil {
		installed = []string{m.Mpirun.Path, m.Installed}
		if Fingerprint(m.Mpirun.Path) != m.Stamp {
			// If it does not work, starting it will say what is wrong.
			proctree.WithoutReaping(func() { r.Other, _ = system.Detect(context.Background(), m.Mpirun.Path) })
		}
	}
	r.Configured = system.Configured(m.Family, m.Args, installed...)
	launchers := environ.From(m.Environ)
	for _, name := range env.Names() {
		if _, forwarded := launchers[name]; !forwarded && mpidetect.IsSetting(name) {
			r.Login = append(r.Login, name+"="+env[name])
		}
	}
	return r
}

// Chosen returns all that anybody has set on any of the hosts, as NAME=value with
// the strongest last. A choice on one host keeps gorun's default off them all,
// since the ranks of an MPI job must agree.
func (m MPI) Chosen(peers []Peer) []string {
	configured, login := environ.Env{}, environ.Env{}
	for _, peer := range peers {
		configured.Set(peer.Report.MPI.Configured...)
		login.Set(peer.Report.MPI.Login...)
	}
	return slices.Concat(configured.List(), login.List(), m.Environ)
}

// unseen warns of the transports and interfaces that only the launcher's machine
// has in its files. A bare mpirun would run there, but gorun runs it on a host.
func (m MPI) unseen(peers []Peer) (warnings []string) {
	if len(m.Configured) == 0 {
		return nil
	}
	chosen := environ.From(m.Chosen(peers))
	names := slices.DeleteFunc(environ.From(m.Configured).Names(), func(name string) bool {
		_, seen := chosen[name]
		return seen || !slices.ContainsFunc([]string{"_btl", "_pml", "_mtl", "_if_", "IFACE", "FABRIC", "UCX_", "FI_"},
			func(part string) bool { return strings.Contains(name, part) })
	})
	if len(names) == 0 {
		return nil
	}
	return []string{"this machine's MPI config files set " + strings.Join(names, ", ") +
		", but those on the job's hosts do not; export such a setting, or copy the file there"}
}

// mpiEnv returns the variables that keep MPI to each peer's link.
func (r *Recipe) mpiEnv(peers []Peer) [][]string {
	m := r.MPI
	chosen, envs := environ.From(m.Chosen(peers)), make([][]string, len(peers))
	if m.TCP {
		tcp := environ.From(m.Family.TCPEnv(chosen.List(), m.Args))
		tcp.Remove(environ.From(r.Set).Names()...)
		for i := range envs {
			envs[i] = tcp.List()
		}
	}
	var links []mpidetect.Link
	for _, peer := range peers {
		if addr, err := netip.ParseAddr(peer.Link.Address); err != nil || addr.IsLoopback() {
			return envs
		}
		links = append(links, mpidetect.Link{
			Interface: peer.Link.Interface, Also: peer.Link.Also, Fabric: peer.Report.Network.Fabric && !m.TCP, NoIPv4: !peer.hasIPv4(),
		})
	}
	// Options on mpirun's command line win over all else.
	_, options := mpidetect.ParameterEnv(m.Args)
	byOption := lookup.Value(options, used)+lookup.Value(options, avoided) != ""
	// --network-interface wins over config files, but not over the user's variables.
	overruled := func(name string) bool {
		_, users := lookup.Variable(m.Environ, name)
		return len(r.Interfaces) > 0 && chosen[name] != "" && !users
	}
	for _, name := range chosen.Names() {
		if (strings.HasSuffix(name, "_if_include") || strings.HasSuffix(name, "_IFACE")) && overruled(name) {
			chosen.Remove(name)
		}
	}
	if m.MaybeMPICH {
		for i, env := range mpidetect.MPICH.NetworkEnv(links, chosen.List(), m.Args) {
			envs[i] = append(envs[i], env...)
		}
	}
	for i, env := range m.Family.NetworkEnv(links, chosen.List(), m.Args) {
		envs[i] = append(envs[i], env...)
		switch {
		case byOption:
		case overruled(avoided):
			envs[i] = append(envs[i], avoided+"="+unusedInterfaces(peers[i]))
		default:
			envs[i] = append(envs[i], m.evenOut(peers[i], chosen)...)
		}
	}
	return envs
}

// These are Open MPI's lists of interfaces, of which a rank may have only one.
const (
	used    = "OMPI_MCA_btl_tcp_if_include"
	avoided = "OMPI_MCA_btl_tcp_if_exclude"
)

// evenOut returns a host's list of interfaces where only some hosts' files have
// one. Open MPI hangs if one rank connects over a network that its peer ignores.
// Names to avoid suit any host, but names to use may exist only on their own.
func (m MPI) evenOut(peer Peer, chosen environ.Env) []string {
	own := environ.From(slices.Concat(peer.Report.MPI.Configured, peer.Report.MPI.Login, m.Environ))
	switch {
	case chosen[used] != "" && chosen[avoided] == "":
		return []string{used + "=" + cmp.Or(own[used], peer.Link.Interface)}
	case chosen[used] == "" && chosen[avoided] != "":
		return []string{avoided + "=" + cmp.Or(own[avoided], chosen[avoided])}
	}
	return nil
}

// unusedInterfaces lists, with commas, those of a host's interfaces that are not its link.
func unusedInterfaces(peer Peer) string {
	link, unused := append(strings.Split(peer.Link.Also, ","), peer.Link.Interface), []string{"lo"}
	for _, address := range peer.Report.Network.Addresses {
		if name := address.Interface; !slices.Contains(link, name) && !slices.Contains(unused, name) {
			unused = append(unused, name)
		}
	}
	return strings.Join(unused, ",")
}

// searchPaths are the variables to which an mpirun adds its own directories.
var searchPaths = []string{"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}

// inherit returns the variables and the CPUs that a rank takes from its stand-in,
// given those that it would have with none. A rank keeps all that a scheduler gave its stand-in.
// But an mpirun also makes changes that nobody asked for, and those are undone.
func (m MPI) inherit(own environ.Env, standIn *task.Request) ([]string, []int) {
	if m.Mpirun == nil {
		return standIn.Env, standIn.CPUs
	}
	given := environ.From(standIn.Env)
	for _, name := range searchPaths {
		dirs := filepath.SplitList(own[name])
		for _, dir := range filepath.SplitList(given[name]) {
			if m.AddsPaths && dir != "" && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
		given[name] = strings.Join(dirs, ":")
		if len(dirs) == 0 {
			given.Remove(name)
		}
	}
	// The shell that starts a daemon sets these.
	given.Remove("_", "SHLVL", "OLDPWD")
	if !m.Mpirun.HasRemoteShell() {
		// It runs on the launcher's machine, and passes on all of its variables.
		given.Remove(slices.DeleteFunc(given.Names(), func(name string) bool { return !environ.OfHost(name) })...)
	}
	// Open MPI frees an unbound rank from the CPUs that its daemon was kept to.
	if !slices.ContainsFunc(proctree.CPUs(), func(cpu int) bool { return !slices.Contains(standIn.CPUs, cpu) }) {
		return given.List(), nil
	}
	return given.List(), standIn.CPUs
}

// rankEnv returns the variables by which Open MPI tells a rank its place.
func (m MPI) rankEnv(slot hostfile.Slot) []string {
	if !m.AsOpenMPI {
		return nil
	}
	return append(placeEnv("OMPI_COMM_WORLD_", slot), "OMPI_COMM_WORLD_NODE_RANK="+strconv.Itoa(slot.LocalRank), "OMPI_UNIVERSE_SIZE="+strconv.Itoa(slot.Size))
}

// placeEnv returns the four variables that Open MPI and jsrun name alike, each after its own prefix.
func placeEnv(prefix string, slot hostfile.Slot) (env []string) {
	for name, n := range map[string]int{"RANK": slot.Rank, "SIZE": slot.Size, "LOCAL_RANK": slot.LocalRank, "LOCAL_SIZE": slot.LocalSize} {
		env = append(env, prefix+name+"="+strconv.Itoa(n))
	}
	return env
}
