package mpidetect

import (
	"slices"
	"strconv"
	"strings"
)

// OpenMPI is Open MPI 3, 4 or 5, which HPC-X also is.
const OpenMPI Family = "Open MPI"

func openMPI() *dialect {
	return &dialect{
		family:     OpenMPI,
		banner:     `\((?:Open MPI|OpenRTE)\) +v?(\d\S*)`,
		aliases:    []string{"mpirun.openmpi"},
		libraries:  []string{"libmpi.so.40", "libmpi.so.20", "libmpi-*.so.40*"},
		signatures: []string{"Open MPI v"},
		staticMark: "ompi_mpi_init: ",
		fits: func(m *Mpirun, l *Library) bool {
			// Version 5 replaced the run-time, and kept the library's name.
			known := l.Path != "" && l.needs("libopen-")
			return sameFamily(m, l) && (!known || l.needs("libopen-rte") == (m.major() < 5))
		},
		rankVariable:  "OMPI_COMM_WORLD_RANK",
		command:       openMPICommand,
		network:       openMPINetwork,
		tcp:           openMPITCP,
		settings:      openMPISettings,
		rankSettings:  openMPIRankSettings,
		abort:         openMPIAbort,
		fatalLostPeer: "*** An error occurred in Socket closed",
		relayed:       openMPIRelayed,
	}
}

const openMPIRankSettings = `OMPI_MCA_hwloc_base_binding_policy PRTE_MCA_hwloc_default_binding_policy
	OMPI_MCA_rmaps_base_mapping_policy PRTE_MCA_rmaps_default_mapping_policy OMPI_MCA_mca_base_env_list`

func openMPICommand(m *Mpirun, b *builder) error {
	openMPILaunch(b, m.major() >= 5)
	if len(b.BindingArgs) == 0 {
		openMPIBinding(b, "none", "slot")
	}
	// This is horovodrun's choice, which leaves InfiniBand to NCCL.
	if b.NCCL && !b.TCP && !b.choseTransport() {
		b.add("--mca", "pml", "ob1")
		if !b.choseParameter("btl") {
			b.add("--mca", "btl", "^openib")
		}
	}
	openMPIForward(b)
	return nil
}

// choseTransport reports whether anybody has asked for a way to send messages,
// or has tuned one for a fabric. A list that only rules some out, as Debian's
// "pml = ^ucx" does, asks for none.
func (b *builder) choseTransport() bool {
	for name := range b.given {
		if kind, _, _ := strings.Cut(name, "_"); name == "pml" || kind == "mtl" || strings.HasPrefix(name, "pml_ucx") || strings.HasPrefix(name, "btl_openib") {
			return true
		}
	}
	asks := func(list string) bool { return list != "" && (list[0] != '^' || strings.Contains(list, "ob1")) }
	return asks(b.getenv("OMPI_MCA_pml")) || asks(b.getenv("OMPI_MCA_mtl")) ||
		b.hasVariableLike("OMPI_MCA_pml_ucx_", "OMPI_MCA_mtl_ofi_", "OMPI_MCA_btl_openib_if_", "OMPI_MCA_btl_openib_allow_ib")
}

func openMPITCP(b *builder) {
	const fabrics = "openib ofi uct usnic ugni portals4"
	set := func(name, value string) {
		if !b.gave(name) {
			b.Env = append(b.Env, "OMPI_MCA_"+name+"="+value)
		}
	}
	set("pml", "ob1")
	set("btl", withoutFabric(b.getenv("OMPI_MCA_btl"), strings.ReplaceAll(fabrics, " ", ","), fabrics))
	// Mellanox's collectives reach InfiniBand by themselves.
	set("coll_hcoll_enable", "0")
	transportTCP(b)
}

var (
	openMPIAbort     = lazyPattern(`^(?:with errorcode | *Errorcode: )(-?\d+)`)
	openMPITag       = lazyPattern(`^\[\d+,(\d+)\]<stderr>: ?(.*)`)
	openMPIAbortedBy = lazyPattern(`^MPI_ABORT was invoked on rank (\d+) in communicator MPI_COMM_WORLD`)
)

// openMPIRelayed reads a rank's fatal errors, which Open MPI prints through
// mpirun: version 5 with a tag, and version 4 with the rank on one line and the
// code on the next.
func openMPIRelayed(previous, line string) (int, []string) {
	m, words := openMPITag().FindStringSubmatch(line), []string{previous, line}
	if m != nil {
		words = m[2:]
	} else {
		m = openMPIAbortedBy().FindStringSubmatch(previous)
	}
	if m == nil {
		return 0, nil
	}
	rank, err := strconv.Atoi(m[1])
	if err != nil {
		return 0, nil
	}
	return rank, words
}

// Harmless reports whether a line of mpirun's only says that its remote shell was
// quick: Open MPI's parent and child both call setpgid, and the parent may lose.
func Harmless(line string) bool {
	return strings.Contains(line, ": Warning: setpgid(") && strings.Contains(line, "failed in parent")
}

// openMPILaunch places the ranks and has every daemon started by our remote
// shell. Version 5 has a new run-time, PRRTE, which renamed the settings.
func openMPILaunch(b *builder, prrte bool) {
	flag, runtime, plm, schedulers := "--mca", "orte", "rsh", "^slurm,lsf,tm,gridengine,alps"
	if prrte {
		flag, runtime, plm, schedulers = "--prtemca", "prte", "ssh", "^slurm,lsf,pbs,gridengine"
	}
	// mpirun takes its prefix from its path, and refuses "/". /bin is a link today.
	if name, ok := strings.CutPrefix(b.Command.Args[0], "/bin/"); ok {
		b.Command.Args[0] = resolve("/bin") + "/" + name
	}
	b.option("--allow-run-as-root")
	if !b.gave("output") {
		b.option("--tag-output")
		if b.Timestamps {
			b.option("--timestamp-output")
		}
	}
	b.add("-np", b.size())
	// Before version 5, mpirun's own host gets the first ranks wherever it is
	// listed, unless the hosts are named rank by rank.
	if b.StartsMidList && !prrte && len(b.BindingArgs) == 0 && !b.choseMapping() {
		b.add("-H", b.nameList(1), "--mca", "rmaps", "seq")
	} else {
		b.add("-H", b.slotList())
	}
	b.option(flag, "plm", plm)
	b.option(flag, "plm_"+plm+"_agent", b.RemoteShell)
	b.option(flag, "plm_"+plm+"_no_tree_spawn", "1")
	// Attached daemons count against this limit, of 128, for as long as they run.
	if len(b.Hosts) >= 64 {
		b.option(flag, "plm_"+plm+"_num_concurrent", strconv.Itoa(len(b.Hosts)))
	}
	b.option("--leave-session-attached")
	// gorun has read these too. Unlike variables, config files cannot be hidden.
	if b.choseParameter("plm_rsh_args", "plm_ssh_args") {
		b.option(flag, "plm_"+plm+"_args", "-q")
	}
	if b.choseParameter("orte_default_hostfile", "prte_default_hostfile") {
		b.option(flag, runtime+"_default_hostfile", "none")
	}
	// gorun has read the allocation, and its slots may differ from the scheduler's.
	b.option(flag, "ras", schedulers)
	b.option(flag, runtime+"_keep_fqdn_hostnames", "1")
	if b.TempDir != "" && !b.choseParameter("tmpdir", runtime+"_tmpdir_base") {
		b.add(flag, runtime+"_tmpdir_base", b.TempDir)
	}

	if names := strings.Join(b.Interfaces, ","); names != "" && !b.choseNetwork("btl_tcp_if_") {
		b.variable("OMPI_MCA_btl_tcp_if_include", names)
	}
}

func openMPIBinding(b *builder, bindTo, mapBy string) {
	if !b.choseParameter("bind-to", "bind-to-core", "bind-to-socket", "cpu-set", "cpu-list", "cpus-per-proc", "cpus-per-rank", "rankfile", "rf",
		"hwloc_base_binding_policy", "hwloc_default_binding_policy", "hwloc_base_cpu_list", "hwloc_base_cpu_set", "hwloc_default_cpu_list",
		"rmaps_rank_file_path", "orte_rankfile") && !b.mapsCores() {
		b.add("--bind-to", bindTo)
	}
	if !b.choseMapping() && !slices.Contains(b.Command.Args, "rmaps") {
		b.add("--map-by", mapBy)
	}
}

func openMPIForward(b *builder) {
	// Open MPI refuses -x beside this list.
	if b.choseParameter(envList) {
		return
	}
	for _, name := range b.forwarded() {
		b.add("-x", name)
	}
}

func openMPINetwork(b *builder, link Link) {
	if !b.choseNetwork("btl_tcp_if_") {
		b.variable("OMPI_MCA_btl_tcp_if_include", strings.TrimSuffix(link.Interface+","+link.Also, ","))
	}
	if !b.choseNetwork("oob_tcp_if_") && !b.choseNetwork("prte_if_") {
		b.variable("OMPI_MCA_oob_tcp_if_include", link.Interface)
		// This must be one name, as PRRTE 3.0 may crash on a list (split_and_resolve).
		b.variable("PRTE_MCA_prte_if_include", link.Interface)
		b.variable("PRTE_MCA_"+prrtePassesVariables, "0")
	}
	// With its default, netlink, Open MPI 5.0.11 finds no IPv6 route to a rank's own host.
	if link.NoIPv4 && !b.gave("reachable") {
		b.variable("OMPI_MCA_reachable", "weighted")
	}
	b.variable("OMPI_MCA_plm_rsh_pass_environ_mca_params", "0")
	transportNetwork(b, link)
}

const prrtePassesVariables = "plm_ssh_pass_environ_mca_params"

var prrteInterface = lazyPattern(` --\w*mca "?(?:prte|oob_tcp)_if_include"? \S+`)

// DaemonCommand corrects the command line that an mpirun gives to its remote
// shell. PRRTE copies its own host's interface onto it even when told to pass on
// no variables, and the daemon must use the one in its own environment.
func DaemonCommand(command string) string {
	if !strings.Contains(command, prrtePassesVariables+` "0"`) {
		return command
	}
	return prrteInterface().ReplaceAllString(command, "")
}

// choseParameter reports whether the user gave one of these options, or set it
// as an MCA parameter.
func (b *builder) choseParameter(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return b.gave(name) || b.hasVariable("OMPI_MCA_"+name, "PRTE_MCA_"+name)
	})
}

// choseNetwork covers both lists, since Open MPI refuses to have the two.
func (b *builder) choseNetwork(prefix string) bool {
	return b.choseParameter(prefix+"include", prefix+"exclude")
}

func (b *builder) choseMapping() bool {
	return b.choseParameter("map-by", "bynode", "byslot", "bycore", "npersocket", "rankfile", "rf", "cpus-per-proc", "cpus-per-rank",
		"rmaps", "rmaps_rank_file_path", "orte_rankfile", "rmaps_base_mapping_policy", "rmaps_default_mapping_policy")
}

// mapsCores reports a mapping such as slot:PE=4, which implies a binding.
func (b *builder) mapsCores() bool {
	policies := []string{b.getenv("OMPI_MCA_rmaps_base_mapping_policy"), b.getenv("PRTE_MCA_rmaps_default_mapping_policy")}
	return slices.ContainsFunc(append(policies, b.Job.Args...), func(arg string) bool { return strings.Contains(strings.ToLower(arg), ":pe=") })
}
